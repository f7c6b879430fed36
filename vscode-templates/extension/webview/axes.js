// An axis is a run of the tensor's own indices. A place counts along it from 0.

/** @typedef {import("./protocol").Axis} Axis */

/**
 * @param {Axis} axis
 * @param {number} place
 */
export function indexAt(axis, place) {
  return axis.start + axis.step * place;
}

/**
 * @param {Axis} axis
 * @param {number} index
 */
export function placeOf(axis, index) {
  return (index - axis.start) / axis.step;
}

/**
 * Up to `count` places, from the one given.
 * @param {Axis} axis
 * @param {number} place
 * @param {number} count
 * @returns {Axis}
 */
export function partOf(axis, place, count) {
  const first = Math.max(place, 0);
  return { ...axis, start: indexAt(axis, first), count: Math.min(count, axis.count - first) };
}

/**
 * As Python writes it.
 * @param {Axis} axis
 */
export function written(axis) {
  if (axis.count === 1) return String(axis.start);
  const stop = indexAt(axis, axis.count - 1) + Math.sign(axis.step);
  return `${axis.start}:${stop < 0 ? "" : stop}${axis.step === 1 ? "" : `:${axis.step}`}`;
}

/**
 * One item for each dimension: these two for the drawn ones, and the position for the others.
 * @template Item
 * @param {import("./protocol").Body} body
 * @param {Item} row
 * @param {Item} column
 */
export function inPlane({ at, rows, columns }, row, column) {
  return at.map((index, dim) => (dim === rows ? row : dim === columns ? column : index));
}
