// Building the page. Strings only ever become text nodes, so nothing in them is markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Without text, the element is hidden.
 * @param {string} id
 * @param {string | undefined} text
 */
export function say(id, text) {
  Object.assign(byId(id), { textContent: text ?? "", hidden: !text });
}

/**
 * @param {string} text
 * @param {string} title
 * @param {() => void} onclick
 */
export function button(text, title, onclick) {
  return make("button", { title, ariaLabel: title, onclick }, text);
}
