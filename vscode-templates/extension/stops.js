// Whether each session is stopped. The editor's API does not say, so this watches the protocol.

const vscode = require("vscode");

const RESUMING = ["continue", "next", "stepIn", "stepOut", "restart"];

/** @typedef {{state: "running" | "ended"} | {state: "stopped", threadId: number}} Status */

/** @implements {vscode.DebugAdapterTrackerFactory} */
class Stops {
  /** @type {Map<string, Status>} */
  #statuses = new Map();
  /** By session and thread. @type {Map<string, Map<number, import("./tensor-subject").Frame[]>>} */
  #frames = new Map();
  /** @type {vscode.EventEmitter<vscode.DebugSession>} */
  #changed = new vscode.EventEmitter();
  /** It also fires when values may have changed within one stop. */
  onDidChange = this.#changed.event;

  /**
   * @param {vscode.DebugSession} session
   * @returns {Status}
   */
  of(session) {
    return this.#statuses.get(session.id) ?? { state: "ended" };
  }

  /**
   * The editor's API gives only a frame's id.
   * @param {vscode.DebugStackFrame} item
   */
  frame({ session, threadId, frameId }) {
    const sent = this.#frames.get(session.id)?.get(threadId);
    return sent?.find(({ id }) => id === frameId);
  }

  /**
   * @param {vscode.DebugSession} session
   * @returns {vscode.DebugAdapterTracker}
   */
  createDebugAdapterTracker(session) {
    const frames = new Map();
    this.#frames.set(session.id, frames);
    let hasEnded = false;
    const set = (/** @type {Status} */ status) => {
      // After a restart the session has a new adapter, while the old one is still exiting.
      if (hasEnded) return;
      hasEnded = status.state === "ended";
      if (hasEnded) this.#frames.delete(session.id);
      this.#statuses.set(session.id, status);
      this.#changed.fire(session);
    };
    /** @type {Map<number, (response: {success: boolean, body?: any}) => void>} */
    const awaited = new Map();
    set({ state: "running" });
    return {
      onWillReceiveMessage: ({ type, seq, command, arguments: given }) => {
        if (type !== "request") return;
        if (RESUMING.includes(command)) {
          const before = this.of(session);
          set({ state: "running" });
          awaited.set(seq, ({ success }) =>
            success ? frames.delete(given?.threadId) : set(before),
          );
        } else if (command === "stackTrace") {
          awaited.set(seq, ({ body }) => {
            const known = frames.get(given.threadId) ?? [];
            frames.set(given.threadId, known.concat(body?.stackFrames ?? []));
          });
        } else if (given?.context === "repl") {
          awaited.set(seq, () => this.#changed.fire(session));
        }
      },
      onDidSendMessage: ({ type, request_seq, success, event, body }) => {
        if (type === "response") {
          awaited.get(request_seq)?.({ success, body });
          awaited.delete(request_seq);
        } else if (event === "stopped") set({ state: "stopped", threadId: body.threadId });
        else if (event === "continued") set({ state: "running" });
        else if (event === "invalidated") this.#changed.fire(session);
        else if (event === "terminated") set({ state: "ended" });
      },
      onWillStopSession: () => set({ state: "ended" }),
      onExit: () => set({ state: "ended" }),
    };
  }
}

module.exports = { Stops };
