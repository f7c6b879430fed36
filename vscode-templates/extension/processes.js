// The user's Python processes, read from /proc.

const fs = require("node:fs/promises");
const path = require("node:path");

/**
 * @typedef {object} PythonProcess
 * @property {number} pid
 * @property {number} parent
 * @property {string[]} command
 * @property {string} script The script's path, "-m module" or "-c"; empty at a prompt.
 * @property {string[]} args
 * @property {string} folder
 * @property {number} age In seconds.
 * @property {boolean} hasTorch
 * @property {number} tracer The pid of its debugger, or 0.
 * @property {boolean} isWorker
 */

// The unit of times in /proc, whatever the kernel's own tick.
const TICKS = 100;
// They only start or serve a script.
const HELPER = /(^|[/ ])(torchdbg(\/process\/guardian\.py)?|debugpy[/.](launcher|adapter))$/;

/**
 * Likely targets come first: scripts before their workers, those with torch, and the newest.
 * @returns {Promise<PythonProcess[]>}
 */
async function pythonProcesses() {
  const uptime = parseFloat(await fs.readFile("/proc/uptime", "utf8"));
  const found = [];
  for (const name of await fs.readdir("/proc")) {
    // A process can end, or refuse us, at any point.
    const each = /^\d+$/.test(name) && (await inspect(Number(name), uptime).catch(() => null));
    if (each) found.push(each);
  }
  const commands = new Map(found.map((each) => [each.pid, each.command.join("\0")]));
  for (const each of found) {
    each.isWorker ||= commands.get(each.parent) === commands.get(each.pid);
  }
  return found.sort(
    (a, b) => +a.isWorker - +b.isWorker || +b.hasTorch - +a.hasTorch || a.age - b.age,
  );
}

/**
 * @param {number} pid
 * @param {number} uptime
 * @returns {Promise<PythonProcess | null>}
 */
async function inspect(pid, uptime) {
  const read = (/** @type {string} */ name) => fs.readFile(`/proc/${pid}/${name}`, "utf8");
  if (!path.basename(await fs.readlink(`/proc/${pid}/exe`)).startsWith("python")) return null;
  const status = await read("status");
  const field = (/** @type {string} */ name) =>
    Number(status.match(new RegExp(`^${name}:\\s*(\\d+)`, "m"))?.[1]);
  if (field("Uid") !== process.getuid?.()) return null;

  const command = (await read("cmdline")).replace(/\0+$/, "").split("\0");
  const [script, ...args] = afterOptions(command);
  const code = script === "-c" ? (args[0] ?? "") : "";
  if (HELPER.test(script) || code.startsWith("from multiprocessing.resource_tracker")) return null;
  // The name in brackets may hold anything, so fields are counted from its end.
  const started = Number((await read("stat")).replace(/^.*\) /s, "").split(" ")[19]);
  return {
    pid,
    parent: field("PPid"),
    command,
    script,
    args,
    folder: await fs.readlink(`/proc/${pid}/cwd`),
    age: uptime - started / TICKS,
    hasTorch: (await read("maps")).includes("/libtorch_cpu.so"),
    tracer: field("TracerPid"),
    isWorker: code.startsWith("from multiprocessing"),
  };
}

/**
 * What Python runs, and then its arguments.
 * @param {string[]} command
 */
function afterOptions([, ...words]) {
  for (let word; (word = words.shift()) !== undefined;) {
    if (word === "--") break;
    if (word === "-" || !word.startsWith("-")) return [word, ...words];
    const [, option, joined] = word.match(/^-[a-zA-Z]*?([cmWX])(.*)$/s) ?? [];
    if (!option && word !== "--check-hash-based-pycs") continue;
    const value = joined || (words.shift() ?? "");
    if (option === "m") return [`-m ${value}`, ...words];
    if (option === "c") return ["-c", value, ...words];
  }
  return words.length ? words : [""];
}

module.exports = { pythonProcesses };
