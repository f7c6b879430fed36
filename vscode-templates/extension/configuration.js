// Completing a debug configuration before its session starts.

const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");
const { workspaceInterpreter } = require("./interpreter");
const manifest = require("./package.json");

const DEFAULTS = manifest.contributes.debuggers[0].initialConfigurations;

/**
 * F5 without a launch.json gives an empty configuration. And after a step the current file is
 * often C++ or torch's own Python: then the last script is the one meant.
 * @param {vscode.Memento} memory
 * @param {vscode.DebugConfiguration} given
 */
async function chooseScript(memory, given) {
  const configuration = given.request ? given : { ...given, ...DEFAULTS[0] };
  if (!("program" in configuration) || configuration.program !== "${file}") return configuration;
  const document = vscode.window.activeTextEditor?.document;
  const current =
    document?.languageId === "python" && document.uri.scheme === "file" && document.uri.fsPath;
  if (current && !/\/(site|dist)-packages\//.test(current)) {
    await memory.update("script", current);
    return configuration;
  }
  const last = memory.get("script", "");
  if (last && fs.existsSync(last)) return { ...configuration, program: last };
  if (current || given.request) return configuration;
  throw new Error("torchdbg has no script to run. Open a saved Python file, and press F5 there.");
}

/**
 * @param {vscode.WorkspaceFolder | undefined} folder
 * @param {vscode.DebugConfiguration} given
 */
async function complete(folder, given) {
  if (given.request !== "launch") return given;
  const besideProgram =
    typeof given.program === "string" ? path.dirname(path.resolve(given.program)) : undefined;
  return {
    // The Debug Console would cover the script's terminal.
    ...((given.console ?? "integratedTerminal") === "integratedTerminal" && {
      internalConsoleOptions: "neverOpen",
    }),
    ...given,
    cwd: given.cwd || folder?.uri.fsPath || besideProgram,
    python: given.python || (await workspaceInterpreter(folder)),
  };
}

module.exports = { DEFAULTS, chooseScript, complete };
