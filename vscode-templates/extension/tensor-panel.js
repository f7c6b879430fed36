// The editor's side of one tensor view: it follows the session, and relays the page's requests.

const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");

const FOLDER = vscode.Uri.file(path.join(__dirname, "webview"));

/** @typedef {import("./tensor-subject").Frame} Frame */

class TensorPanel {
  #panel;
  #stops;
  #session;
  /** @type {import("./tensor-subject").Handle | undefined} */
  #handle;
  /** @type {import("./webview/protocol").Status} */
  #status = { state: "loading" };
  // Counts changes, so that an answer about an earlier stop is dropped.
  #turn = 0;
  #isBehind = false;

  /**
   * @param {import("./tensor-subject").Subject} subject
   * @param {import("./stops").Stops} stops
   * @param {vscode.DebugSession} session
   * @param {vscode.ViewColumn} viewColumn
   * @param {(panel: TensorPanel) => void} onClose
   */
  constructor(subject, stops, session, viewColumn, onClose) {
    this.subject = subject;
    this.#stops = stops;
    this.#session = session;
    this.#panel = vscode.window.createWebviewPanel(
      "torchdbg.tensor",
      subject.name,
      { viewColumn, preserveFocus: true },
      { enableScripts: true, localResourceRoots: [FOLDER], retainContextWhenHidden: true },
    );
    const { webview } = this.#panel;
    webview.onDidReceiveMessage((message) => (message.ready ? this.#tell() : this.#relay(message)));
    webview.html = fs
      .readFileSync(path.join(FOLDER.fsPath, "index.html"), "utf8")
      .replaceAll("{{origin}}", () => webview.cspSource)
      .replaceAll("{{folder}}", () => webview.asWebviewUri(FOLDER).toString());

    const watching = stops.onDidChange((changed) => {
      // A restart is a new session.
      if (stops.of(this.#session).state === "ended") this.#session = changed;
      if (changed.id === this.#session.id) this.#follow();
    });
    this.#panel.onDidChangeViewState(() => this.#isBehind && this.#follow());
    this.#panel.onDidDispose(() => {
      this.#turn++;
      watching.dispose();
      onClose(this);
    });
  }

  get column() {
    return this.#panel.viewColumn;
  }

  /**
   * @param {vscode.DebugSession} session
   * @param {Frame} frame
   * @param {number} variablesReference 0 if there is none.
   */
  open(session, frame, variablesReference) {
    this.#session = session;
    this.#isBehind = false;
    this.#panel.reveal(undefined, true);
    return this.#locate(async () => frame, variablesReference);
  }

  #follow() {
    const status = this.#stops.of(this.#session);
    // A hidden view costs a step nothing.
    this.#isBehind = status.state === "stopped" && !this.#panel.visible;
    if (status.state !== "stopped") this.#begin(status.state);
    else if (this.#isBehind) this.#begin("loading");
    else this.#locate(() => this.subject.frameIn(this.#session, status.threadId), 0);
  }

  /** @param {"loading" | "running" | "ended"} state */
  #begin(state) {
    this.#handle = undefined;
    this.#turn++;
    this.#tell({ state });
    return this.#turn;
  }

  /**
   * @param {() => Promise<Frame>} findFrame
   * @param {number} variablesReference
   */
  async #locate(findFrame, variablesReference) {
    const turn = this.#begin("loading");
    let frame;
    try {
      frame = await findFrame();
      if (turn !== this.#turn) return;
      const handle = variablesReference
        ? { variablesReference }
        : await this.subject.locate(this.#session, frame);
      if (turn !== this.#turn) return;
      this.#handle = handle;
      this.#tell({ state: "stopped", frame: frame.name });
    } catch (error) {
      if (turn !== this.#turn) return;
      this.#tell({ state: "lost", frame: frame?.name, error: reason(error) });
    }
  }

  #tell(status = this.#status) {
    this.#status = status;
    this.#panel.webview.postMessage({ status, name: this.subject.name, turn: this.#turn });
  }

  /** @param {{turn: number, query: import("./webview/protocol").Query}} message */
  async #relay({ turn, query }) {
    if (turn !== this.#turn || !this.#handle) return;
    const request = this.#session.customRequest("torchdbg/tensor", { ...query, ...this.#handle });
    const reply = await request.then(
      (body) => ({ body }),
      (error) => ({ error: reason(error) }),
    );
    if (turn === this.#turn) this.#panel.webview.postMessage(reply);
  }
}

/** @param {unknown} error */
function reason(error) {
  return error instanceof Error ? error.message : String(error);
}

module.exports = { TensorPanel };
