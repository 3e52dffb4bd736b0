// A loaded .tflite file as a function from a position to its Q-values.

import { CELLS, COLUMNS, ROWS } from "./rules.js";

/** @typedef {(position: import("./rules.js").Position) => Promise<number[]>} Network */

/**
 * @param {import("./litert.js").Model} model
 * @returns {Network}
 */
export function asNetwork({ inputs, outputs, run }) {
  if (!hasOnly(inputs, [ROWS, COLUMNS]) || !hasOnly(outputs, [COLUMNS])) {
    throw new Error(
      `It maps ${describe(inputs)} to ${describe(outputs)}, but a player must map a float32 board ` +
        `(N,${ROWS},${COLUMNS}) to float32 Q-values (N,${COLUMNS}).`,
    );
  }
  const { shape } = inputs[0];
  return async (position) => {
    const values = new Float32Array(shape[0] * CELLS); // A larger batch is filled up with empty boards.
    values.set(position.encode());
    const [output] = await run([{ values, shape }]);
    const q = [...output.values.subarray(0, COLUMNS)];
    if (!position.legal.every((column) => Number.isFinite(q[column]))) {
      throw new Error("The model gives NaN or infinity for a legal move.");
    }
    return q;
  };
}

/**
 * @param {import("./litert.js").Spec[]} specs
 * @param {number[]} sizes The shape after the batch axis.
 */
function hasOnly(specs, sizes) {
  return specs.length === 1 && specs[0].dtype === "float32" && `${specs[0].shape.slice(1)}` === `${sizes}`;
}

/** @param {import("./litert.js").Spec[]} specs */
function describe(specs) {
  return specs.map(({ dtype, shape }) => `${dtype} (${shape})`).join(", ");
}
