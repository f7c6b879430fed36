// What the page says in words: the process's state, and how complete the picture is.

import { written } from "./axes.js";
import { byId, say } from "./elements.js";
import { counted } from "./numbers.js";

/** @typedef {import("./protocol").Body} Body */

/**
 * @param {import("./protocol").Status} status
 * @param {boolean} hasPicture
 */
export function sayStatus({ state, frame }, hasPicture) {
  const old = hasPicture ? " These values are from an earlier stop." : "";
  byId("status").dataset.state = state;
  const texts = {
    loading: "Reading…",
    stopped: `In ${frame}`,
    lost: `Not available${frame ? ` in ${frame}` : ""}.${old}`,
    running: `The process is running.${old}`,
    ended: `The session has ended.${old}`,
  };
  say("status", texts[state]);
}

/** @param {Body} body */
export function sayKind({ dtype, shape, device, unreadable, empty }) {
  say("kind", `${dtype} ${shape ? `[${shape.join(", ")}] ` : ""}${device}`);
  const none = `This ${shape?.includes(0) ? "tensor" : "slice"} has no elements.`;
  say("nothing", unreadable ? `Its elements cannot be read: ${unreadable}.` : empty ? none : "");
}

/** @param {import("./protocol").Survey | undefined} survey */
export function saySurvey(survey) {
  byId("first").hidden = !survey?.first;
  byId("survey").classList.toggle("found", !!survey?.first);
  if (!survey) return say("survey", "Looking for NaN and inf…");
  const { nans, infs, scanned, total } = survey;
  const found = nans || infs ? `${counted(nans)} NaN and ${counted(infs)} inf` : "No NaN or inf";
  const all = `${counted(total)} element${total === 1 ? "" : "s"}`;
  const among =
    scanned < total ? `the first ${counted(scanned)} of ${all}. The rest is unread.` : all;
  say("survey", `${found} in ${among}`);
}

/** @param {Body} body */
export function sayPartial({ map, slice, rows, columns }) {
  const notes = [];
  if (map.block[0] * map.block[1] > 1) {
    notes.push(
      `Reduced: a cell shows the largest in size of ${map.block.join(" × ")} elements, ` +
        "and any NaN or inf among them. Click to zoom.",
    );
  }
  for (const [dim, axis] of new Map([
    [rows, map.rows],
    [columns, map.columns],
  ])) {
    if (dim === null || axis.count === slice[dim].count) continue;
    notes.push(`The map covers only ${written(axis)} of dim ${dim}. Type a slice for the rest.`);
  }
  say("partial", notes.join(" "));
}
