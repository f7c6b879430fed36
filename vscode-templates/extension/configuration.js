// Completing a debug configuration before its session starts.

const path = require("node:path");
const vscode = require("vscode");
const { workspaceInterpreter } = require("./interpreter");
const manifest = require("./package.json");

const DEFAULTS = manifest.contributes.debuggers[0].initialConfigurations;

/**
 * F5 without a launch.json gives an empty configuration.
 * @param {vscode.WorkspaceFolder | undefined} _folder
 * @param {vscode.DebugConfiguration} given
 */
function fillEmpty(_folder, given) {
  if (given.request) return given;
  const document = vscode.window.activeTextEditor?.document;
  if (document?.languageId !== "python" || document.isUntitled) {
    throw new Error(
      "torchdbg has no script to run. Open a saved Python file, " +
        "or run `torchdbg vscode` to write a launch.json.",
    );
  }
  return { ...given, ...DEFAULTS[0] };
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

module.exports = { DEFAULTS, complete, fillEmpty };
