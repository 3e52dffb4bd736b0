// Builds elements. Strings always become text, so no label or name can be markup.

/** @typedef {Node | string} Child */

const COLOURS = ["#2f7df6", "#f2661b", "#17a864", "#d63fa6", "#b38f00", "#12a5b8", "#8b5cf6", "#e5393f"];

/** It stops a run until the visitor has stated something, and is no fault. */
export class Question extends Error {}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {Child[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/** @param {HTMLCanvasElement} canvas */
export function penOf(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/** @param {string} text */
export function note(text) {
  return element("small", {}, text);
}

/** The results of one output. @param {string} title @param {Child[]} children */
export function block(title, ...children) {
  return element("div", {}, element("h3", {}, title), ...children);
}

/** The first cell of a row is its heading. @param {string[]} headings @param {Child[][]} rows */
export function table(headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", { scope: "col" }, text)));
  const body = rows.map(([first, ...others]) =>
    element("tr", {}, element("th", { scope: "row" }, first), ...others.map((x) => element("td", {}, x))),
  );
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...body));
}

/** @param {number} value */
export function rounded(value) {
  return String(Number.isInteger(value) ? value : Number(value.toPrecision(4)));
}

/** It shows a few digits, and holds all of them. @param {number} value */
export function figure(value, text = rounded(value)) {
  return element("data", { value: String(value) }, text);
}

/** @param {number} share */
export function percent(share) {
  return figure(share, `${(100 * share).toFixed(1)}%`);
}

/** @param {number} index */
export function colourOf(index) {
  return COLOURS[Math.abs(index) % COLOURS.length];
}

/** A name beside the colour in which it is drawn. @param {string} name @param {string} colour */
export function keyed(name, colour) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colour;
  return element("span", {}, swatch, name);
}

/** @param {string} text @param {() => unknown} action */
export function addButton(text, action) {
  return byId("actions").appendChild(element("button", { type: "button", onclick: guarded(action) }, text));
}

/** @param {string} text @param {"" | "warning" | "error"} kind */
export function say(text, kind = "") {
  const message = byId("message");
  message.className = kind;
  // A screen reader would read the same words again.
  if (message.textContent !== text) message.textContent = text;
}

/** Shows why there is no result, and takes away the one before. @param {unknown} error */
export function complain(error) {
  byId("results").replaceChildren();
  say(
    error instanceof Error ? error.message : String(error),
    error instanceof Question ? "warning" : "error",
  );
}

/** @template {unknown[]} Arguments @param {(...given: Arguments) => unknown} action */
export function guarded(action) {
  return async (/** @type {Arguments} */ ...given) => {
    try {
      await action(...given);
    } catch (error) {
      complain(error);
    }
  };
}

/** Lets the browser paint and take input. @param {number} milliseconds */
export function pause(milliseconds = 0) {
  return new Promise((resume) => setTimeout(resume, milliseconds));
}
