// The heat map and its legend.

import { indexAt, inPlane, partOf, placeOf, written } from "./axes.js";
import { byId, make } from "./elements.js";
import { short } from "./numbers.js";
import { colours, drawMark, MARKS, ramp } from "./palette.js";

/** @typedef {import("./protocol").Body} Body */
/** @typedef {import("./protocol").HeatMap} HeatMap */

// In pixels.
const LARGEST_CELL = 28;
const SMALLEST_MARK = 9;
const ZOOMED_CELLS = 8;

const canvas = /** @type {HTMLCanvasElement} */ (byId("map"));

/**
 * @param {Body} body
 * @param {import("./main").Actions} actions
 */
export function drawMap(body, actions) {
  const { map } = body;
  const [rows, columns] = [map.shades.length, map.shades[0].length];
  const width = Math.min(byId("frame").clientWidth, columns * LARGEST_CELL);
  const height = Math.min(Math.max(Math.floor(innerHeight * 0.36), 96), rows * LARGEST_CELL);
  const pen = prepare(canvas, width, height);
  const [across, down] = [width / columns, height / rows];
  pen.imageSmoothingEnabled = false;
  pen.drawImage(shading(map), 0, 0, width, height);
  drawMarks(pen, map, width, height);

  const isReduced = map.block[0] * map.block[1] > 1;
  canvas.classList.toggle("reduced", isReduced);
  if (!isReduced) {
    const row = body.rows === null ? 0 : placeOf(map.rows, body.at[body.rows]);
    const column = body.columns === null ? 0 : placeOf(map.columns, body.at[body.columns]);
    pen.strokeStyle = getComputedStyle(canvas).color;
    pen.lineWidth = 1;
    pen.strokeRect(column * across - 0.5, row * down - 0.5, across + 1, down + 1);
  }

  const under = (/** @type {MouseEvent} */ { offsetX, offsetY }) => [
    clamp(Math.floor(offsetY / down), 0, rows - 1),
    clamp(Math.floor(offsetX / across), 0, columns - 1),
  ];
  /** @type {(row: number, column: number, cells: number) => (string | number)[]} */
  const around = (row, column, cells) => {
    const [tall, wide] = map.block;
    const before = Math.floor(cells / 2);
    return inPlane(
      body,
      written(partOf(map.rows, (row - before) * tall, cells * tall)),
      written(partOf(map.columns, (column - before) * wide, cells * wide)),
    );
  };
  canvas.onmousemove = (event) => {
    const [row, column] = under(event);
    const value = isReduced ? inBlock(map, row, column) : `= ${map.texts[row][column]}`;
    actions.point(around(row, column, 1), value);
  };
  canvas.onclick = (event) => {
    const [row, column] = under(event);
    if (isReduced) actions.slice(around(row, column, ZOOMED_CELLS).join(", "));
    else actions.go(inPlane(body, indexAt(map.rows, row), indexAt(map.columns, column)));
  };
  byId("legend").replaceChildren(...legend(body));
}

/**
 * @param {HTMLCanvasElement} target
 * @param {number} width
 * @param {number} height
 */
function prepare(target, width, height) {
  Object.assign(target, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(target.style, { width: `${width}px`, height: `${height}px` });
  const pen = /** @type {CanvasRenderingContext2D} */ (target.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/**
 * One pixel for each cell.
 * @param {HeatMap} map
 */
function shading({ shades, diverging }) {
  const image = new ImageData(shades[0].length, shades.length);
  const palette = colours(diverging);
  shades.flat().forEach((shade, cell) => shade >= 0 && image.data.set(palette[shade], cell * 4));
  const small = new OffscreenCanvas(image.width, image.height);
  small.getContext("2d")?.putImageData(image, 0, 0);
  return small;
}

/**
 * A mark stays large enough to see, however small its cell.
 * @param {CanvasRenderingContext2D} pen
 * @param {HeatMap} map
 * @param {number} width
 * @param {number} height
 */
function drawMarks(pen, { marks }, width, height) {
  const [across, down] = [width / marks[0].length, height / marks.length];
  const size = Math.max(Math.min(across, down), SMALLEST_MARK);
  // NaN goes on top.
  for (const mark of [...MARKS].reverse()) {
    // Signs that overlap would be a smear, so there is one in each square of their size.
    const signs = new Map();
    pen.fillStyle = mark.paper;
    marks.forEach((line, row) =>
      line.forEach((bits, column) => {
        if (!(bits & mark.bit)) return;
        pen.fillRect(column * across, row * down, across, down);
        const x = clamp((column + 0.5) * across, size / 2, width - size / 2);
        const y = clamp((row + 0.5) * down, size / 2, height - size / 2);
        signs.set(`${Math.floor(x / size)} ${Math.floor(y / size)}`, [x, y]);
      }),
    );
    for (const [x, y] of signs.values()) drawMark(pen, mark, x, y, size);
  }
}

/**
 * @param {HeatMap} map
 * @param {number} row
 * @param {number} column
 */
function inBlock({ marks, shades, texts }, row, column) {
  const held = MARKS.filter(({ bit }) => marks[row][column] & bit).map(({ name }) => name);
  if (shades[row][column] >= 0) held.push(texts[row][column]);
  return `holds ${held.join(", ")}`;
}

/** @param {Body} body */
function legend({ dtype, map: { range, diverging } }) {
  const keys = (/float|complex/.test(dtype) ? MARKS : []).map((mark) => {
    const sample = make("canvas");
    drawMark(prepare(sample, 12, 12), mark, 6, 6, 12);
    return make("span", {}, sample, mark.name);
  });
  if (!range) return [make("span", {}, "no finite value"), ...keys];
  const [low, high] = range.map(Number);
  // With both signs, only the side that reaches further uses its half of the colours in full.
  const reach = Math.max(-low, high);
  const [from, to] = diverging ? [low, high].map((end) => end / reach / 2 + 0.5) : [0, 1];
  const stops = ramp(diverging).map(
    (colour, place, all) => `${colour} ${((place / (all.length - 1) - from) / (to - from)) * 100}%`,
  );
  const scale = make("span", { id: "scale", title: `from ${range[0]} to ${range[1]}` });
  scale.style.background = `linear-gradient(to right, ${stops.join(", ")})`;
  if (range[0] === range[1]) return [make("span", {}, `all ${short(range[0])}`), ...keys];
  return [make("span", {}, short(range[0]), scale, short(range[1])), ...keys];
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}
