// The tensor that a view shows, and how it is found again at a later stop.

/** @typedef {import("vscode").DebugSession} Session */
/** @typedef {{id: number, name: string, source?: {name?: string}}} Frame */
/** @typedef {{variablesReference: number} | {expression: string, frameId: number}} Handle */

class Subject {
  /**
   * @param {string} name
   * @param {string | undefined} expression
   * @param {Frame} frame Where it was chosen.
   */
  constructor(name, expression, frame) {
    this.name = name;
    this.expression = expression;
    this.home = frame;
  }

  /**
   * It stays with its own function while that is on the stack, as a callee's `x` is another one.
   * @param {Session} session
   * @param {number} threadId
   */
  async frameIn(session, threadId) {
    /** @type {Frame[]} */
    const frames = (await session.customRequest("stackTrace", { threadId })).stackFrames;
    return frames.find((frame) => isSameFunction(frame, this.home)) ?? frames[0];
  }

  /**
   * The expression is evaluated once, so that all pages of `torch.rand(99)` are of one tensor.
   * @param {Session} session
   * @param {Frame} frame
   * @returns {Promise<Handle>}
   */
  async locate(session, frame) {
    if (!this.expression) {
      throw new Error("No expression names this tensor. Choose View Tensor on it again.");
    }
    const place = { expression: this.expression, frameId: frame.id };
    const answer = await session.customRequest("evaluate", { ...place, context: "watch" });
    return answer.variablesReference ? { variablesReference: answer.variablesReference } : place;
  }

  /** @param {Subject} other */
  equals(other) {
    const isSameName = !!this.expression && this.expression === other.expression;
    return isSameName && isSameFunction(this.home, other.home);
  }
}

/**
 * Paths cannot be compared, since the editor turns some into URIs on their way here.
 * @param {Frame} one
 * @param {Frame} other
 */
function isSameFunction(one, other) {
  return one.name === other.name && one.source?.name === other.source?.name;
}

module.exports = { Subject };
