// Values come as exact text. Here it is shortened where room is scarce.

/**
 * Integers are left whole.
 * @param {string} text
 */
export function short(text) {
  return text.replace(/\d+\.\d+(e[-+]\d+)?/g, (exact) => {
    const size = Number(exact);
    const isPlain = size === 0 || (size >= 1e-3 && size < 1e5);
    return isPlain ? size.toFixed(size < 100 ? 4 : 2) : size.toExponential(3);
  });
}

/** @param {number} count */
export function counted(count) {
  return count.toLocaleString("en");
}
