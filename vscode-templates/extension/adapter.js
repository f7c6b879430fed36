// Finding the `torchdbg` command, which is the debug adapter.

const path = require("node:path");
const vscode = require("vscode");
const { workspaceInterpreter } = require("./interpreter");
const { findProgram, findPython, isProgram } = require("./programs");

/** @param {vscode.DebugSession} session */
async function describeAdapter({ configuration, workspaceFolder }) {
  if (process.platform !== "linux") {
    throw new Error(
      "torchdbg runs on Linux only. Open the folder through SSH, WSL or a container.",
    );
  }
  const command = await findTorchdbg(configuration, workspaceFolder);
  return new vscode.DebugAdapterExecutable(command, ["dap"], { cwd: workspaceFolder?.uri.fsPath });
}

/**
 * @param {vscode.DebugConfiguration} configuration
 * @param {vscode.WorkspaceFolder | undefined} folder
 */
async function findTorchdbg(configuration, folder) {
  const root = folder?.uri.fsPath;
  const choices = [
    ['"torchdbgPath" in launch.json', configuration.torchdbgPath],
    [
      "The setting torchdbg.path",
      vscode.workspace.getConfiguration("torchdbg", folder).get("path"),
    ],
  ];
  for (const [where, name] of choices) {
    if (!name) continue;
    const found = findProgram(String(name), root);
    if (found) return found;
    throw new Error(
      `${where} names ${name}, which is not a program. ` +
        "Give the path that `which torchdbg` prints, or remove it.",
    );
  }

  // An attach does not need the workspace's interpreter, so a wrong one is no reason to fail.
  const python = configuration.python
    ? findPython(String(configuration.python), root)
    : await workspaceInterpreter(folder).catch(() => undefined);
  const beside = python && path.join(path.dirname(python), "torchdbg");
  const found = beside && isProgram(beside) ? beside : findProgram("torchdbg");
  if (found) return found;
  throw new Error(
    `The torchdbg command is not ${python ? `beside ${python} or ` : ""}on PATH. ` +
      "Run `torchdbg vscode` in this folder, or give its path in the setting torchdbg.path. " +
      "To install it, run `pip install .` in a clone of torchdbg.",
  );
}

module.exports = { describeAdapter };
