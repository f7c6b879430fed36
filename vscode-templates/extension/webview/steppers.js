// The controls that step through the dimensions that are not drawn.

import { button, byId, make } from "./elements.js";

/** @type {Map<number, HTMLInputElement>} */
let fields = new Map();
let built = "";

/**
 * @param {import("./protocol").Body | undefined} body
 * @param {import("./main").Actions} actions
 */
export function drawSteppers(body, actions) {
  const stepped = [...(body?.slice.entries() ?? [])].filter(
    ([dim, axis]) => axis.count > 1 && dim !== body?.rows && dim !== body?.columns,
  );
  // Building them anew would take the focus from the one in use.
  const wanted = JSON.stringify([stepped, body?.shape]);
  if (wanted !== built) {
    built = wanted;
    fields = new Map();
    const steppers = stepped.map(([dim, { step }]) => {
      const field = make("input", { ariaLabel: `Index in dimension ${dim}` });
      const move = (/** @type {number} */ by) => {
        const index = Number(field.value) + by * step;
        if (Number.isSafeInteger(index)) actions.move(dim, index);
      };
      field.onchange = () => move(0);
      field.onkeydown = ({ key }) => {
        if (key === "ArrowUp" || key === "ArrowDown") move(key === "ArrowUp" ? 1 : -1);
      };
      fields.set(dim, field);
      const back = button("‹", `Previous in dimension ${dim}`, () => move(-1));
      const on = button("›", `Next in dimension ${dim}`, () => move(1));
      return make("span", {}, `dim ${dim}`, back, field, on, `of ${body?.shape?.[dim]}`);
    });
    byId("steppers").replaceChildren(...steppers);
  }
  for (const [dim, field] of fields) field.value = String(body?.at[dim]);
}
