// Shows an output as numbers: the best classes, a short list, or a summary.

import { block, element, figure, note, percent, rounded, table } from "./dom.js";
import { stated } from "./settings.js";
import { bestPlaces, extremes, isWhole, labelOf } from "./tensors.js";

/** @typedef {import("./tensors.js").Tensor} Tensor */

const MOST_LISTED = 16;
const TOP = 5;

/** Logits do not tell whether their classes exclude each other, so that is the visitor's to say. */
const SCORES = {
  label: "Show scores as",
  usual: "raw",
  options: {
    raw: "The model's own numbers",
    softmax: "Softmax, if one class is right",
    sigmoid: "Sigmoid, if several may be",
  },
};

/** @param {Float64Array} values */
function softmax(values) {
  const greatest = extremes(values)[1];
  const powers = values.map((x) => Math.exp(x - greatest));
  const sum = powers.reduce((a, b) => a + b);
  return powers.map((x) => x / sum);
}

/** Rounding may lose a little of the sum. @param {Float64Array} values @param {number} step */
export function addsUpToOne(values, step = 0) {
  const sum = values.reduce((a, b) => a + b);
  const slack = Math.min(0.002 + (step * values.length) / 2, 0.25);
  return values.length > 1 && extremes(values)[0] >= 0 && Math.abs(sum - 1) <= slack;
}

/** @param {string} name @param {number} share */
function withBar(name, share) {
  const bar = element("span", { className: "bar" });
  bar.style.width = `${100 * Math.min(Math.max(share, 0), 1)}%`;
  return element("span", {}, name, bar);
}

/** @param {Tensor} tensor */
function ranking({ port, values }) {
  const isProbability = addsUpToOne(values, port.scale);
  const form = isProbability ? "raw" : stated("scores", SCORES);
  let scores = values;
  if (form === "softmax") scores = softmax(values);
  if (form === "sigmoid") scores = values.map((x) => 1 / (1 + Math.exp(-x)));
  const isShare = isProbability || form !== "raw";
  const [least, greatest] = extremes(scores);
  const [low, high] = least >= 0 && greatest <= 1 ? [0, 1] : [Math.min(least, 0), greatest];
  const rows = bestPlaces(values, TOP).map((place) => [
    withBar(labelOf(port, place), (scores[place] - low) / (high - low)),
    isShare ? percent(scores[place]) : figure(scores[place]),
  ]);
  const headings = port.labels ? ["Class", isShare ? "Probability" : "Score"] : ["Index", "Value"];
  const unnamed = port.labels ? "" : " The file records no labels.";
  const rest = values.length > TOP ? note(`The greatest ${TOP} of ${values.length}.${unnamed}`) : "";
  return block(port.name, table(headings, rows), rest);
}

/** @param {Tensor} tensor */
export function valuesView(tensor) {
  const { port, shape, values } = tensor;
  const isVector = shape.filter((size) => size > 1).length === 1 && !isWhole(port);
  const isNamed = port.labels?.length === values.length;
  const canRank = isVector && !values.some(Number.isNaN);
  const mayBeClasses = values.length > MOST_LISTED || addsUpToOne(values, port.scale);
  if (canRank && (port.labels ? isNamed : mayBeClasses)) return ranking(tensor);
  if (values.length <= MOST_LISTED) {
    const rows = Array.from(values, (x, place) => [isNamed ? labelOf(port, place) : `#${place}`, figure(x)]);
    return block(port.name, table(["Index", "Value"], rows));
  }
  const [least, greatest] = extremes(values).map(rounded);
  const first = Array.from(values.subarray(0, MOST_LISTED), rounded).join(" ");
  const summary = `${shape.join(" × ")} values from ${least} to ${greatest}, which begin:`;
  return block(port.name, note(summary), element("code", {}, `${first} …`));
}
