// Finding the Python interpreter of a workspace.

const vscode = require("vscode");
const { findProgram, findPython } = require("./programs");

/**
 * @param {vscode.WorkspaceFolder | undefined} folder
 * @returns {Promise<string | undefined>} undefined leaves the choice to the adapter
 */
async function workspaceInterpreter(folder) {
  const root = folder?.uri.fsPath;
  const selected = await selectedInPythonExtension(folder);
  const found = selected && findPython(selected, root);
  if (found) return found;

  const setting = vscode.workspace.getConfiguration("python", folder).get("defaultInterpreterPath");
  // "python" is that setting's default, and so not a choice.
  if (typeof setting === "string" && setting && setting !== "python") {
    const named = findPython(setting, root);
    if (named) return named;
    throw new Error(
      `The setting python.defaultInterpreterPath names ${setting}, which is not an interpreter. ` +
        'Correct it, or give "python" in launch.json.',
    );
  }
  return root && (findProgram(".venv/bin/python", root) ?? findProgram("venv/bin/python", root));
}

/**
 * @param {vscode.WorkspaceFolder | undefined} folder
 * @returns {Promise<string | undefined>}
 */
async function selectedInPythonExtension(folder) {
  try {
    const api = await vscode.extensions.getExtension("ms-python.python")?.activate();
    const selected = api?.environments.getActiveEnvironmentPath(folder?.uri).path;
    return selected === "python" ? undefined : selected;
  } catch (error) {
    console.warn("torchdbg: the Python extension gave no interpreter:", error);
    return undefined;
  }
}

module.exports = { workspaceInterpreter };
