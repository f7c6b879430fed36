// Whether each session is stopped. The editor's API does not say, so this watches the protocol.

const vscode = require("vscode");

const RESUMING = ["continue", "next", "stepIn", "stepOut", "restart"];

/** @typedef {{state: "running" | "ended"} | {state: "stopped", threadId: number}} Status */

/** @implements {vscode.DebugAdapterTrackerFactory} */
class Stops {
  /** @type {Map<string, Status>} */
  #statuses = new Map();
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
   * @param {vscode.DebugSession} session
   * @returns {vscode.DebugAdapterTracker}
   */
  createDebugAdapterTracker(session) {
    const set = (/** @type {Status} */ status) => {
      if (status.state === "ended") this.#statuses.delete(session.id);
      else this.#statuses.set(session.id, status);
      this.#changed.fire(session);
    };
    /** @type {Map<number, (success: boolean) => void>} */
    const awaited = new Map();
    set({ state: "running" });
    return {
      onWillReceiveMessage: ({ type, seq, command, arguments: given }) => {
        if (type !== "request") return;
        if (RESUMING.includes(command)) {
          const before = this.of(session);
          set({ state: "running" });
          awaited.set(seq, (success) => success || set(before));
        } else if (command === "setVariable" || given?.context === "repl") {
          awaited.set(seq, () => this.#changed.fire(session));
        }
      },
      onDidSendMessage: ({ type, request_seq, success, event, body }) => {
        if (type === "response") {
          awaited.get(request_seq)?.(success);
          awaited.delete(request_seq);
        } else if (event === "stopped") set({ state: "stopped", threadId: body.threadId });
        else if (event === "continued") set({ state: "running" });
        else if (event === "terminated") set({ state: "ended" });
      },
      onWillStopSession: () => set({ state: "ended" }),
      onExit: () => set({ state: "ended" }),
    };
  }
}

module.exports = { Stops };
