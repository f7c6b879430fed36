// "Open PyTorch Source File": the source is outside the workspace, so Quick Open misses it.

const fs = require("node:fs/promises");
const path = require("node:path");
const vscode = require("vscode");

const FOLDERS = ["aten", "c10", "torch/csrc"];
const CPP = /\.(cpp|cc|c|h|hpp|cu|cuh)$/;

async function openSource() {
  const session = vscode.debug.activeDebugSession;
  if (session?.type !== "torchdbg") {
    throw new Error("Start a torchdbg session first: the source depends on the script's torch.");
  }
  const { path: root } = await session.customRequest("torchdbg/sourceRoot");
  const chosen = await vscode.window.showQuickPick(listFiles(root), {
    title: "Open PyTorch source file",
    placeHolder: "RNN.cpp",
    matchOnDescription: true,
  });
  if (chosen) {
    const file = vscode.Uri.file(path.join(root, chosen.description));
    await vscode.window.showTextDocument(file, { preview: false });
  }
}

/**
 * Of files with one name, that with the shortest path comes first.
 * @param {string} root
 */
async function listFiles(root) {
  const files = (await Promise.all(FOLDERS.map((folder) => walk(root, folder)))).flat();
  return files
    .sort((a, b) => a.length - b.length)
    .map((file) => ({ label: path.basename(file), description: file }));
}

/**
 * @param {string} root
 * @param {string} folder
 * @returns {Promise<string[]>}
 */
async function walk(root, folder) {
  const entries = await fs
    .readdir(path.join(root, folder), { withFileTypes: true })
    .catch(() => []);
  const found = entries.map((entry) => {
    const name = path.join(folder, entry.name);
    return entry.isDirectory() ? walk(root, name) : CPP.test(name) ? [name] : [];
  });
  return (await Promise.all(found)).flat();
}

module.exports = { openSource };
