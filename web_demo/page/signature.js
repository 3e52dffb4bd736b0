// Reads the inputs and outputs of a .tflite file, with the scales that LiteRT.js does not report.

/** @typedef {{ dtype: string, shape: number[], scale: number, zeroPoint: number }} Port */

export const DAMAGED = "The file is cut short or damaged. Copy or export it again.";
const TYPES = [
  "float32",
  "float16",
  "int32",
  "uint8",
  "int64",
  "string",
  "bool",
  "int16",
  "complex64",
  "int8",
];
// The numbers of the fields in TFLite's schema.
const MODEL = { subgraphs: 2, buffers: 4 };
const SUBGRAPH = { tensors: 0, inputs: 1, outputs: 2 };
const TENSOR = { shape: 0, type: 1, quantization: 4 };
const QUANTIZATION = { scale: 2, zeroPoint: 3 };
const BUFFER = { data: 0 };

/**
 * @param {Uint8Array} content
 * @returns {{ inputs: Port[], outputs: Port[] }}
 */
export function readSignature(content) {
  if (new TextDecoder().decode(content.subarray(4, 8)) !== "TFL3") {
    throw new Error("It is not a TFLite file. Make one with: qship export tflite MODEL");
  }
  const view = new DataView(content.buffer, content.byteOffset, content.length);
  const integer = (/** @type {number} */ at) => view.getInt32(at, true);
  const follow = (/** @type {number} */ at) => at + integer(at);

  /** @type {(table: number, number: number) => number} Where a field is, or 0 if it is not set. */
  function field(table, number) {
    const layout = table - integer(table);
    const slot = 4 + 2 * number;
    const offset = slot < view.getUint16(layout, true) ? view.getUint16(layout + slot, true) : 0;
    return offset && table + offset;
  }

  /** @type {(at: number, itemBytes?: number) => number} */
  function lengthOf(at, itemBytes = 4) {
    const length = at && view.getUint32(follow(at), true);
    if (at && follow(at) + 4 + length * itemBytes > content.length) throw new RangeError();
    return length;
  }

  /** @type {(table: number, number: number) => number[]} Where the items of a list are. */
  function list(table, number) {
    const at = field(table, number);
    return Array.from({ length: lengthOf(at) }, (_, index) => follow(at) + 4 + 4 * index);
  }

  /** @type {(tensor: number) => Port} */
  function describe(tensor) {
    const [type, quantization] = [field(tensor, TENSOR.type), field(tensor, TENSOR.quantization)];
    const first = (/** @type {number} */ number) => quantization && list(follow(quantization), number)[0];
    const [scale, zeroPoint] = [first(QUANTIZATION.scale), first(QUANTIZATION.zeroPoint)];
    return {
      dtype: TYPES[type && view.getUint8(type)] ?? "another type",
      shape: list(tensor, TENSOR.shape).map(integer),
      scale: (scale && view.getFloat32(scale, true)) || 1,
      zeroPoint: zeroPoint ? integer(zeroPoint) : 0,
    };
  }

  try {
    for (const buffer of list(follow(0), MODEL.buffers)) lengthOf(field(follow(buffer), BUFFER.data), 1);
    const [graph] = list(follow(0), MODEL.subgraphs).map(follow);
    const tensors = list(graph, SUBGRAPH.tensors).map(follow);
    const side = (/** @type {number} */ number) =>
      list(graph, number).map((at) => describe(tensors[integer(at)]));
    return { inputs: side(SUBGRAPH.inputs), outputs: side(SUBGRAPH.outputs) };
  } catch {
    throw new Error(DAMAGED);
  }
}
