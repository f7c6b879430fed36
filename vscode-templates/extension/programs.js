// Turning what a user wrote in a setting into the path of a program.

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");

/** @param {string} file */
function isProgram(file) {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch {
    return false;
  }
}

/**
 * The editor substitutes variables in launch.json, but not in settings.
 * @param {string} text
 * @param {string} folder
 */
function expand(text, folder) {
  return text
    .replace(/^~(?=\/|$)|\$\{userHome\}/g, () => os.homedir())
    .replace(/\$\{workspaceFolder\}/g, () => folder)
    .replace(/\$\{env:([^}]*)\}/g, (_, name) => process.env[name] ?? "");
}

/**
 * A bare name is looked for on PATH, and a relative path in the folder.
 * @param {string} text
 * @param {string} [folder]
 */
function findProgram(text, folder = os.homedir()) {
  const name = expand(text, folder);
  if (name.includes("/")) return [path.resolve(folder, name)].find(isProgram);
  const onPath = (process.env.PATH ?? "").split(path.delimiter).filter(path.isAbsolute);
  return onPath.map((each) => path.join(each, name)).find(isProgram);
}

/**
 * An environment's folder stands for its interpreter. Links are kept, since a virtual
 * environment is known by the path of its own.
 * @param {string} text
 * @param {string} [folder]
 */
function findPython(text, folder) {
  return findProgram(`${text}/bin/python`, folder) ?? findProgram(text, folder);
}

module.exports = { findProgram, findPython, isProgram };
