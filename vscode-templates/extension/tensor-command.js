// "View Tensor", from a context menu or the command palette.

const vscode = require("vscode");
const { TensorPanel } = require("./tensor-panel");
const { Subject } = require("./tensor-subject");

/** @typedef {{name: string, evaluateName?: string, variablesReference: number}} Variable */

/** @type {Set<TensorPanel>} */
const panels = new Set();

/**
 * @param {import("./stops").Stops} stops
 * @param {{variable?: Variable}} [clicked]
 */
async function viewTensor(stops, clicked) {
  focusedFrame(stops);
  const variable = clicked?.variable ?? (await ask());
  if (!variable) return;

  // The process may have moved while the user typed.
  const { session, frame } = focusedFrame(stops);
  const { name, evaluateName, variablesReference } = variable;
  const subject = new Subject(evaluateName || name, evaluateName, frame);

  let panel = [...panels].find((each) => each.subject.equals(subject));
  if (!panel) {
    const column = [...panels].at(-1)?.column ?? vscode.ViewColumn.Beside;
    panel = new TensorPanel(subject, stops, session, column, (closed) => panels.delete(closed));
    panels.add(panel);
  }
  await panel.open(session, frame, variablesReference);
}

/** @param {import("./stops").Stops} stops */
function focusedFrame(stops) {
  const item = vscode.debug.activeStackItem;
  if (item instanceof vscode.DebugStackFrame) {
    const frame = stops.frame(item);
    if (frame) return { session: item.session, frame };
  }
  throw new Error("A tensor can be viewed only at a stop. Pause, or run to a breakpoint.");
}

/** @returns {Promise<Variable | undefined>} */
async function ask() {
  const editor = vscode.window.activeTextEditor;
  const typed = await vscode.window.showInputBox({
    title: "View Tensor",
    prompt: "An expression in the selected frame",
    value: editor?.selection.isSingleLine ? editor.document.getText(editor.selection) : "",
  });
  const name = typed?.trim();
  return name ? { name, evaluateName: name, variablesReference: 0 } : undefined;
}

module.exports = { viewTensor };
