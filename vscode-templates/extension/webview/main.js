// The tensor view's page: what the user has asked to see, and the requests that fetch it.

import { placeOf } from "./axes.js";
import { byId, say } from "./elements.js";
import { drawMap } from "./heat-map.js";
import { sayKind, sayPartial, sayStatus, saySurvey } from "./notes.js";
import { drawSteppers } from "./steppers.js";
import { drawTable, revealChosen } from "./table.js";

/** @typedef {import("./protocol").Body} Body */
/** @typedef {import("./protocol").Query} Query */
/** @typedef {typeof actions} Actions */

const editor = acquireVsCodeApi();
const sliceField = /** @type {HTMLInputElement} */ (byId("slice"));
const partField = /** @type {HTMLSelectElement} */ (byId("part"));

const wanted = { slice: "", at: /** @type {number[]} */ ([]), part: partField.value };
/** The sections that are out of date. @type {Set<string>} */
let needed = new Set();
/** The one request in flight. @type {Query | undefined} */
let asked;
/** @type {Body | undefined} */
let shown;
/** @type {import("./protocol").Status} */
let status = { state: "loading" };
let turn = -1;
let name = "";
let isCurrent = false;
let hasMoved = false;

const actions = {
  /** @param {number[]} at */
  go(at) {
    wanted.at = at;
    hasMoved = true;
    if (shown && isOnMap(shown, at)) need("table");
    else need("table", "map");
  },
  /**
   * @param {number} dim
   * @param {number} index
   */
  move(dim, index) {
    actions.go(wanted.at.map((old, each) => (each === dim ? index : old)));
  },
  /** @param {string} text */
  slice(text) {
    sliceField.value = wanted.slice = text;
    wanted.at = [];
    hasMoved = true;
    need("table", "map", "survey");
  },
  /**
   * @param {(number | string)[]} index
   * @param {string} value
   */
  point(index, value) {
    const subject = /^[\w.[\]'"]+$/.test(name) ? name : `(${name})`;
    byId("readout").textContent =
      `${subject}${index.length ? `[${index.join(", ")}]` : ""} ${value}`;
  },
};

/**
 * @param {Body} body
 * @param {number[]} at
 */
function isOnMap(body, at) {
  return at.every((index, dim) => {
    if (dim !== body.rows && dim !== body.columns) return index === body.at[dim];
    const axis = dim === body.rows ? body.map.rows : body.map.columns;
    return placeOf(axis, index) >= 0 && placeOf(axis, index) < axis.count;
  });
}

/** @param {string[]} sections */
function need(...sections) {
  needed = new Set([...needed, ...sections]);
  if (asked || !needed.size || status.state !== "stopped") return;
  // The survey may be slow, so the picture goes first.
  const picture = [...needed].filter((section) => section !== "survey");
  asked = { ...wanted, sections: picture.length ? picture : ["survey"] };
  for (const section of asked.sections) needed.delete(section);
  editor.postMessage({ turn, query: asked });
}

/**
 * @param {Query} query
 * @param {Body} body
 */
function receive(query, body) {
  sayKind(body);
  if (body.unreadable || body.empty) {
    shown = undefined;
    needed.clear();
  } else {
    shown = { ...shown, ...body };
    if (needed.has("survey")) shown.survey = undefined;
    if (wanted.at === query.at) wanted.at = body.at;
  }
  isCurrent = true;
  byId("picture").hidden = !shown;
  partField.hidden = !body.dtype.startsWith("complex");
  if (query.sections.includes("table")) drawSteppers(shown, actions);
  if (!shown) return;
  saySurvey(shown.survey);
  if (!body.table) return;
  sayPartial(shown);
  drawMap(shown, actions);
  drawTable(shown, actions);
  if (hasMoved) revealChosen();
  hasMoved = false;
  pointAtChosen();
}

function pointAtChosen() {
  document.querySelector("td.chosen")?.dispatchEvent(new Event("mouseenter"));
}

addEventListener("message", ({ data }) => {
  // A status can come twice while the page loads.
  if (data.status && data.turn === turn && data.status.state === status.state) return;
  const query = asked;
  asked = undefined;
  if (data.status) {
    ({ status, name, turn } = data);
    isCurrent = false;
    say("name", name);
    say("problem", status.error);
    need("table", "map", "survey");
  } else if (query) {
    // An answer for a slice that has since been replaced is of no use.
    if (query.slice === wanted.slice) {
      say("problem", data.error);
      if (data.body) receive(query, data.body);
      else [isCurrent, needed] = [false, new Set()];
    }
    need();
  }
  sayStatus(asked && !isCurrent ? { state: "loading" } : status, !!shown);
  byId("controls").toggleAttribute("disabled", status.state !== "stopped");
  byId("picture").toggleAttribute("disabled", !isCurrent);
});

sliceField.onchange = () => actions.slice(sliceField.value);
partField.onchange = () => {
  wanted.part = partField.value;
  need("table", "map");
};
byId("first").onclick = () => shown?.survey?.first && actions.go(shown.survey.first);
byId("map").onmouseleave = byId("table").onmouseleave = pointAtChosen;

const redraw = () => shown && drawMap(shown, actions);
addEventListener("resize", redraw);
// The editor names its theme in the body's classes.
new MutationObserver(redraw).observe(document.body, { attributeFilter: ["class"] });
editor.postMessage({ ready: true });
