// Converts between the values that a file stores and those that they stand for.

/** @typedef {import("../loader.js").Network} Network */
/** @typedef {import("../loader.js").Port} Port */
/** An output in the model's own units. @typedef {{ port: Port, shape: number[], values: Float64Array }} Tensor */

/** @type {Record<string, number[]>} */
const LIMITS = { int8: [-128, 127], uint8: [0, 255], int16: [-32768, 32767] };

/** @param {number[]} shape */
export function countOf(shape) {
  return shape.reduce((a, b) => a * b, 1);
}

/** The least and the greatest. @param {Iterable<number>} values */
export function extremes(values) {
  let [least, greatest] = [Infinity, -Infinity];
  for (const value of values) {
    least = Math.min(least, value);
    greatest = Math.max(greatest, value);
  }
  return [least, greatest];
}

/** The places of the `count` greatest values, best first. @param {Float64Array} values @param {number} count */
export function bestPlaces(values, count) {
  /** @type {number[]} */
  const best = [];
  values.forEach((value, place) => {
    if (best.length === count && !(value > values[best[count - 1]])) return;
    const rank = best.findIndex((other) => value > values[other]);
    best.splice(rank < 0 ? best.length : rank, 0, place);
    best.length = Math.min(best.length, count);
  });
  return best;
}

/** Whether its values are counts or classes, and no rounded floats. @param {Port} port */
export function isWhole(port) {
  return port.dtype !== "float32" && !port.scale;
}

/** @param {Port} port @param {number} index */
export function labelOf(port, index) {
  return port.labels?.[index] || `#${index}`;
}

/** The least and the greatest real value that a quantised input can hold. @param {Port} port */
export function storable({ dtype, scale, zeroPoint = 0 }) {
  return scale ? LIMITS[dtype].map((limit) => (limit - zeroPoint) * scale) : [-Infinity, Infinity];
}

/** @param {Port} port @param {ArrayLike<number>} real */
export function quantised({ dtype, scale, zeroPoint = 0 }, real) {
  if (!scale) return Array.from(real);
  const [least, greatest] = LIMITS[dtype];
  return Array.from(real, (x) => Math.min(Math.max(Math.round(x / scale) + zeroPoint, least), greatest));
}

/** The inputs that no call carries over to the next. @param {Network} net */
export function givenInputs(net) {
  return net.inputs.filter(({ name }) => !net.states.some(({ input }) => input === name));
}

/**
 * Gives the outputs, without the states unless the model has no other.
 * @param {Network} net @param {import("../loader.js").Inputs} inputs @param {Record<string, number>} sizes
 * @returns {Tensor[]}
 */
export function runModel(net, inputs, sizes) {
  const [outputs, shapes] = [net.run(inputs, sizes), net.outputShapes(sizes)];
  const results = net.outputs.filter(({ name }) => !net.states.some(({ output }) => output === name));
  return (results.length ? results : net.outputs).map((port) => {
    const { name, scale = 1, zeroPoint = 0 } = port;
    const stored = outputs[name];
    const values = new Float64Array(stored.length);
    for (let at = 0; at < stored.length; at++) values[at] = (Number(stored[at]) - zeroPoint) * scale;
    return { port, shape: shapes[name], values };
  });
}
