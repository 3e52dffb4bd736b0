// Inputs that the visitor types, in the model's own units.

import { element, note, Question, rounded } from "./dom.js";
import { stated, wholeNumber } from "./settings.js";
import { countOf, extremes, isWhole, quantised, storable } from "./tensors.js";

/** @typedef {import("../loader.js").Port} Port */
/** @typedef {{ port: Port, group: HTMLFieldSetElement, read: () => number[] }} Field */

const MOST_FIELDS = 32;

/** @param {Port} port @param {string} word */
function parsed(port, word) {
  if (word.trim() && Number.isFinite(Number(word))) return Number(word);
  throw new Question(word ? `“${word}” in ${port.name} is not a number.` : `Fill in ${port.name}.`);
}

/**
 * A field for each value of a small input, or else one for a list.
 * @param {Port} port @param {boolean} isFilled Whether it starts with values that the model was checked on.
 * @returns {Field}
 */
export function fieldFor(port, isFilled) {
  const [low, high] = port.range ?? [0, 0];
  const middle = isWhole(port) ? Math.ceil(low) : (low + high) / 2;
  const value = isFilled ? rounded(low <= 0 && high >= 0 ? 0 : middle) : "";
  const count = countOf(port.shape.map(Number));
  const checked = port.range ? ` It was checked from ${rounded(low)} to ${rounded(high)}.` : "";
  const hint = note(`The shape is ${port.shape.join(" × ") || "one number"}.${checked}`);
  const group = element("fieldset", {}, element("legend", {}, port.name), hint);
  if (count <= MOST_FIELDS) {
    const step = isWhole(port) ? "1" : "any";
    const boxes = Array.from({ length: count }, () =>
      element("input", { type: "number", step, value, required: true }),
    );
    group.append(...boxes.map((box, at) => element("label", {}, count > 1 ? `#${at}` : "Value", box)));
    return { port, group, read: () => boxes.map((box) => parsed(port, box.value)) };
  }
  const list = element("textarea", { rows: 4, spellcheck: false });
  if (count) list.value = Array(count).fill(value).join(" ");
  group.append(element("label", { className: "wide" }, "Numbers, row by row or as JSON", list));
  const words = () => list.value.match(/[^\s,;[\]]+/g) ?? [""];
  return { port, group, read: () => words().map((word) => parsed(port, word)) };
}

/**
 * Also gives a caution where a value lies outside the range that the export checked.
 * @param {Field[]} fields
 */
export function readFields(fields) {
  let caution = "";
  const entries = fields.map(({ port, read }) => {
    const real = read();
    const [least, greatest] = extremes(real);
    const [floor, ceiling] = storable(port);
    const slack = port.scale ?? 0;
    if (least < floor - slack || greatest > ceiling + slack) {
      throw new Question(`${port.name} can hold only ${rounded(floor)} to ${rounded(ceiling)}.`);
    }
    if (port.range && (least < port.range[0] || greatest > port.range[1])) {
      caution = `${port.name} lies outside the range on which the model was checked.`;
    }
    return /** @type {const} */ ([port.name, quantised(port, real)]);
  });
  return { inputs: Object.fromEntries(entries), caution };
}

/**
 * A list tells the size of its only dimension, and the visitor states the others.
 * @param {import("../loader.js").Network} net @param {Record<string, number[]>} inputs
 */
export function sizesFor(net, inputs) {
  const sizes = net.dims.map(({ name, min, max }) => {
    for (const { name: input, shape } of net.inputs) {
      const open = shape.filter((size) => typeof size !== "number");
      if (open.length !== 1 || open[0] !== name || !Object.hasOwn(inputs, input)) continue;
      return [name, inputs[input].length / countOf(shape.filter((size) => typeof size === "number"))];
    }
    const label = `The size of ${name}`;
    return [name, wholeNumber(stated(`size-${name}`, { label }), label, min, max)];
  });
  return /** @type {Record<string, number>} */ (Object.fromEntries(sizes));
}
