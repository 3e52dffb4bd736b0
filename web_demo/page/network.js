// A loaded .tflite file as a function from a position to its Q-values.

import { CELLS, COLUMNS, ROWS } from "./rules.js";

/** @typedef {import("./signature.js").Port} Port */
/** @typedef {(position: import("./rules.js").Position) => Promise<number[]>} Network */
/** @typedef {import("./litert.js").Values} Values */
/** @typedef {(board: Values) => Values | Promise<Values>} Run One call, in the types that the file stores. */

/** @type {Record<string, new (length: number) => Values>} */
const ARRAYS = { float32: Float32Array, int8: Int8Array, uint8: Uint8Array, int16: Int16Array };

/** @param {{ inputs: Port[], outputs: Port[] }} ports */
export function requirePlayer({ inputs, outputs }) {
  if (hasOnly(inputs, [ROWS, COLUMNS]) && hasOnly(outputs, [COLUMNS])) return;
  throw new Error(
    `It maps ${describe(inputs)} to ${describe(outputs)}, but a player must map a board ` +
      `(N,${ROWS},${COLUMNS}) to Q-values (N,${COLUMNS}), in float32 or quantised.`,
  );
}

/**
 * @param {{ inputs: Port[], outputs: Port[] }} signature
 * @param {Run} run
 * @returns {Network}
 */
export function asNetwork({ inputs: [input], outputs: [output] }, run) {
  const [theirs, empty, own] = [-1, 0, 1].map((cell) => quantise(cell, input));
  return async (position) => {
    // A larger batch is filled up with empty boards.
    const board = new ARRAYS[input.dtype](input.shape[0] * CELLS).fill(empty);
    board.set(position.encode().map((cell) => [theirs, empty, own][cell + 1]));
    const stored = (await run(board)).subarray(0, COLUMNS);
    const q = Array.from(stored, (value) => (value - output.zeroPoint) * output.scale);
    const broken = position.legal.find((column) => !Number.isFinite(q[column]));
    if (broken === undefined) return q;
    const value = Number.isNaN(q[broken]) ? "NaN" : "infinity";
    throw new Error(`The model gives ${value} for column ${broken + 1}. Train or export it again.`);
  };
}

/**
 * Rounds in float32, with ties to even, as the builder does. A board's scale often puts +1 and -1 on a tie.
 * @param {number} real
 * @param {Port} port
 */
function quantise(real, { dtype, scale, zeroPoint }) {
  if (dtype === "float32") return real;
  const steps = Math.fround(real / scale);
  const whole = Math.abs(steps % 1) === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
  const [lowest, highest] = dtype === "uint8" ? [0, 255] : dtype === "int8" ? [-128, 127] : [-32768, 32767];
  return Math.max(lowest, Math.min(highest, whole + zeroPoint));
}

/**
 * @param {Port[]} ports
 * @param {number[]} sizes The shape after the batch axis.
 */
function hasOnly(ports, sizes) {
  return ports.length === 1 && ports[0].dtype in ARRAYS && `${ports[0].shape.slice(1)}` === `${sizes}`;
}

/** @param {Port[]} ports */
function describe(ports) {
  return ports.map(({ dtype, shape }) => `${dtype} (${shape})`).join(", ");
}
