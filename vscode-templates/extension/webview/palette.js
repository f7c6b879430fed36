// The colours of values, and the marks of those that are not finite.

/** @typedef {{bit: number, name: string, sign: string, ink: string, paper: string}} Mark */

/** @type {Mark[]} */
export const MARKS = [
  { bit: 1, name: "NaN", sign: "✕", ink: "#ffffff", paper: "#e6007e" },
  { bit: 2, name: "+inf", sign: "▲", ink: "#000000", paper: "#ffffff" },
  { bit: 4, name: "−inf", sign: "▼", ink: "#ffffff", paper: "#000000" },
];

/**
 * Lightness changes steadily along each, so they can be read without seeing hue.
 * @param {boolean} diverging
 */
export function ramp(diverging) {
  if (!diverging) return ["#1d2a5b", "#27628f", "#2a9d8f", "#8fcf6b", "#f6ee7c"];
  return document.body.matches(".vscode-light, .vscode-high-contrast-light")
    ? ["#1b4f9c", "#7fb2dd", "#f1f1ee", "#f0a868", "#a8430a"]
    : ["#9fd4ff", "#3577b8", "#2b2b2e", "#bd6420", "#ffd08a"];
}

/**
 * The red, green, blue and alpha of each shade.
 * @param {boolean} diverging
 */
export function colours(diverging) {
  const stops = ramp(diverging).map((hex) =>
    [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16)),
  );
  return Array.from({ length: 256 }, (_, shade) => {
    const along = (shade / 255) * (stops.length - 1);
    const [from, to] = [stops[Math.floor(along)], stops[Math.ceil(along)]];
    return [...from.map((level, channel) => level + (to[channel] - level) * (along % 1)), 255];
  });
}

/**
 * Drawn, not typed, since a font's signs are unreadable at a few pixels.
 * @param {CanvasRenderingContext2D} pen
 * @param {Mark} mark
 * @param {number} x The centre.
 * @param {number} y
 * @param {number} size
 */
export function drawMark(pen, mark, x, y, size) {
  pen.fillStyle = mark.paper;
  pen.fillRect(x - size / 2, y - size / 2, size, size);
  const reach = size * (mark.sign === "▼" ? -0.32 : 0.32);
  pen.fillStyle = pen.strokeStyle = mark.ink;
  pen.lineWidth = Math.max(1.3, size / 9);
  pen.beginPath();
  if (mark.sign === "✕") {
    for (const side of [-reach, reach]) {
      pen.moveTo(x - side, y - reach);
      pen.lineTo(x + side, y + reach);
    }
    pen.stroke();
  } else {
    pen.moveTo(x, y - reach);
    pen.lineTo(x - reach, y + reach);
    pen.lineTo(x + reach, y + reach);
    pen.fill();
  }
}
