"""Reading what a tensor view has drawn."""

NAN_COLOUR, WHITE, BLACK = (230, 0, 126), (255, 255, 255), (0, 0, 0)

_PIXELS = """(canvas, [rows, columns, within]) => {
  const pen = canvas.getContext("2d");
  const at = (place, count, size) => Math.floor(((place + within) * size) / count);
  return Array.from({ length: rows * columns }, (_, cell) => {
    const x = at(cell % columns, columns, canvas.width);
    const y = at(Math.floor(cell / columns), rows, canvas.height);
    return [...pen.getImageData(x, y, 1, 1).data.slice(0, 3)];
  });
}"""


def colours(view, rows, columns, within=0.5):
    """One pixel of each cell, row by row, taken this far along the cell's diagonal."""
    return list(map(tuple, view.locator("#map").evaluate(_PIXELS, [rows, columns, within])))


def cells(view):
    return view.locator("#table td")
