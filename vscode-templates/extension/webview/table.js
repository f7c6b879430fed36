// The table of values, a page at a time.

import { indexAt, inPlane, placeOf, written } from "./axes.js";
import { button, byId, make } from "./elements.js";
import { short } from "./numbers.js";
import { MARKS } from "./palette.js";

/** @typedef {import("./protocol").Body} Body */
/** @typedef {import("./main").Actions} Actions */

/**
 * @param {Body} body
 * @param {Actions} actions
 */
export function drawTable(body, actions) {
  const { rows, columns, texts } = body.table;
  const cells = texts.map((line, row) =>
    line.map((text, column) => {
      const index = inPlane(body, indexAt(rows, row), indexAt(columns, column));
      return cell(text, index, String(index) === String(body.at), actions);
    }),
  );
  const header = (/** @type {unknown} */ text) => make("th", {}, String(text));
  const indices = cells[0].map((_, column) => header(indexAt(columns, column)));
  // A vector reads better downwards.
  const [top, lines] =
    body.rows === null
      ? [[header("index"), header("value")], cells[0].map((each, at) => [indices[at], each])]
      : [
          [header(`dim ${body.rows} \\ ${body.columns}`), ...indices],
          cells.map((line, row) => [header(indexAt(rows, row)), ...line]),
        ];
  byId("table").replaceChildren(
    ...(body.columns === null
      ? [make("tbody", {}, make("tr", {}, ...cells[0]))]
      : [
          make("thead", {}, make("tr", {}, ...top)),
          make("tbody", {}, ...lines.map((line) => make("tr", {}, ...line))),
        ]),
  );
  byId("pagers").replaceChildren(
    ...pager(body, body.rows, rows, "rows", actions),
    ...pager(body, body.columns, columns, body.rows === null ? "elements" : "columns", actions),
  );
}

export function revealChosen() {
  document.querySelector("td.chosen")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/**
 * @param {string} text
 * @param {number[]} index
 * @param {boolean} isChosen
 * @param {Actions} actions
 */
function cell(text, index, isChosen, actions) {
  const element = make("td", {
    className: isChosen ? "chosen" : "",
    textContent: short(text),
    onmouseenter: () => actions.point(index, `= ${text}`),
    onclick: () => actions.go(index),
  });
  const [nan, inf, minusInf] = MARKS;
  const mark = text.includes("nan")
    ? nan
    : text === "-inf"
      ? minusInf
      : text.includes("inf") && inf;
  if (mark) {
    element.dataset.mark = mark.name;
    element.prepend(`${mark.sign} `);
    Object.assign(element.style, { color: mark.ink, background: mark.paper });
  }
  return element;
}

/**
 * @param {Body} body
 * @param {number | null} dim
 * @param {import("./protocol").Axis} page
 * @param {string} noun
 * @param {Actions} actions
 */
function pager(body, dim, page, noun, actions) {
  if (dim === null || page.count === body.slice[dim].count) return [];
  const whole = body.slice[dim];
  const first = placeOf(whole, page.start);
  /** @type {(text: string, title: string, place: number) => HTMLElement} */
  const turn = (text, title, place) =>
    Object.assign(
      button(text, `${title} ${noun}`, () => actions.move(dim, indexAt(whole, place))),
      { disabled: place < 0 || place >= whole.count },
    );
  const buttons = [turn("‹", "Previous", first - 1), turn("›", "Next", first + page.count)];
  return [make("span", {}, ...buttons, `${noun} ${written(page)} of ${written(whole)}`)];
}
