// The list behind ${command:torchdbg.pickProcess}.

const path = require("node:path");
const vscode = require("vscode");
const { pythonProcesses } = require("./processes");

/** @returns {Promise<string | undefined>} undefined cancels the session */
async function pickProcess() {
  const processes = await pythonProcesses();
  if (!processes.length) {
    throw new Error("You have no Python process running. Start the script, or launch it with F5.");
  }
  const chosen = await vscode.window.showQuickPick(processes.map(describe), {
    title: "torchdbg: attach to a Python process",
    placeHolder: "A script, an argument or a pid",
    matchOnDescription: true,
    matchOnDetail: true,
  });
  return chosen && String(chosen.pid);
}

/** @param {import("./processes").PythonProcess} process */
function describe({ pid, parent, command, script, args, folder, age, hasTorch, tracer, isWorker }) {
  const facts = [
    `pid ${pid}`,
    isWorker && `worker of ${parent}`,
    hasTorch && "torch",
    `started ${duration(age)} ago`,
    tracer && `being debugged by pid ${tracer}`,
  ];
  return {
    pid,
    label: plain([path.basename(script || command[0]), ...args].join(" ")),
    description: facts.filter(Boolean).join(" · "),
    detail: plain(`${command[0]} ${script} in ${folder}`),
  };
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${Math.round(seconds / 3600)} h`;
}

/**
 * One line, in which $(name) is not taken for an icon.
 * @param {string} text
 */
function plain(text) {
  return text.slice(0, 300).replace(/\s+/g, " ").replaceAll("$(", "\\$(");
}

module.exports = { pickProcess };
