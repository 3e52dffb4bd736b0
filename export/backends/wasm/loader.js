// Loads a network that qship compiled to WebAssembly. It works in a page, a worker and Node.js.

/** @type {Record<string, any>} */
export const ARRAYS = {
  float32: Float32Array,
  int8: Int8Array,
  uint8: Uint8Array,
  bool: Uint8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
};
/** The least value of each integer type, and the first that is too large. @type {Record<string, number[]>} */
const RANGES = {
  bool: [0, 2],
  int8: [-128, 128],
  uint8: [0, 256],
  int16: [-(2 ** 15), 2 ** 15],
  int32: [-(2 ** 31), 2 ** 31],
  int64: [-(2 ** 63), 2 ** 63],
};
const CUT_SHORT = "The .wasm file is cut short, or is not one of qship's.";
const MATH = {
  logf: Math.log,
  sinf: Math.sin,
  cosf: Math.cos,
  powf: (/** @type {number} */ x, /** @type {number} */ y) => (x === 1 ? 1 : x ** y),
  fmodf: (/** @type {number} */ x, /** @type {number} */ y) => x % y,
};

/** @param {URL | string | BufferSource} source @returns {Promise<Uint8Array<ArrayBuffer>>} */
async function bytesOf(source) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (typeof source !== "string" && !(source instanceof URL)) return new Uint8Array(source);
  const files = /** @type {any} */ (globalThis).process?.getBuiltinModule?.("fs");
  if (files && !/^(https?|data|blob):/.test(`${source}`)) return files.promises.readFile(source);
  const response = await fetch(source);
  if (!response.ok) throw new Error(`${source} could not be fetched: status ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}

/**
 * The custom sections by name, and as `plain` the module before them. The browser would copy them twice.
 * @param {Uint8Array<ArrayBuffer>} bytes
 */
function partsOf(bytes) {
  /** @type {Record<string, Uint8Array<ArrayBuffer>>} */
  const parts = {};
  let at = 8;
  while (at < bytes.length) {
    const start = at++;
    let size = 0;
    for (let weight = 1; weight === 1 || bytes[at - 1] > 127; weight *= 128)
      size += (bytes[at++] & 127) * weight;
    if (bytes[start] === 0) {
      const name = bytes.subarray(at + 1, at + 1 + bytes[at]);
      parts[String.fromCharCode(...name)] = bytes.subarray(at + 1 + name.length, at + size);
      parts.plain ??= bytes.subarray(0, start);
    }
    at += size;
  }
  if (!parts.qship || at > bytes.length) throw new Error(CUT_SHORT);
  return parts;
}

/** A float32 holds any number that only needs rounding. @param {string} dtype @param {unknown} value */
function holds(dtype, value) {
  if (typeof value !== "number" && typeof value !== "bigint" && typeof value !== "boolean") return false;
  const number = Number(value);
  if (dtype === "float32") return Number.isFinite(Math.fround(number)) || !Number.isFinite(number);
  const [least, beyond] = RANGES[dtype];
  const exact = typeof value === "bigint" ? value : number;
  return Number.isInteger(number) && exact >= least && exact < beyond;
}

/**
 * A typed array would truncate or wrap what it cannot hold.
 * @param {import("./loader.js").Port} port @param {any} view @param {any} values
 */
function fill({ name, shape, dtype, scale }, view, values) {
  if (values?.length !== view.length) {
    const found = values?.length === undefined ? "is missing or no array" : `has ${values.length}`;
    throw new RangeError(
      `The input "${name}" takes ${view.length} values (${shape.join("x")}), but ${found}.`,
    );
  }
  if (values instanceof view.constructor && dtype !== "bool") {
    view.set(values);
    return;
  }
  for (let at = 0; at < view.length; at++) {
    const value = values[at];
    if (!holds(dtype, value)) {
      const shown = typeof value === "string" ? JSON.stringify(value) : String(value);
      const remedy = scale ? " Give Math.round(real / scale) + zeroPoint, clamped to that type." : "";
      throw new RangeError(
        `The input "${name}" is ${dtype}, which cannot hold ${shown} (at ${at}).${remedy}`,
      );
    }
    view[at] = dtype === "int64" ? BigInt(value) : Number(value);
  }
}

/** @param {Uint8Array} bytes */
function crc32(bytes) {
  const table = Int32Array.from({ length: 256 }, (_, entry) => {
    for (let bit = 0; bit < 8; bit++) entry = (entry >>> 1) ^ (entry & 1 ? 0xedb88320 : 0);
    return entry;
  });
  let crc = -1;
  for (let at = 0; at < bytes.length; at++) crc = (crc >>> 8) ^ table[(crc ^ bytes[at]) & 255];
  return ~crc >>> 0;
}

/** @type {typeof import("./loader.js").load} */
export async function load({ wasm, weights, relaxed = true } = {}) {
  const parts = partsOf(await bytesOf(wasm ?? new URL("model.wasm", import.meta.url)));
  const manifest = JSON.parse(new TextDecoder().decode(parts.qship));
  if (!parts.weights && !manifest.weights) throw new Error(CUT_SHORT);
  const stored = parts.weights ?? (await bytesOf(weights ?? new ArrayBuffer(0)));
  if (manifest.weights && `${manifest.weights}` !== `${stored.length},${crc32(stored)}`) {
    throw new Error("These weights are not from the file that the module was compiled for.");
  }
  const quicker = relaxed && parts.relaxed && (await WebAssembly.compile(parts.relaxed).catch(() => null));
  const module = quicker || (await WebAssembly.compile(parts.plain));
  const code = /** @type {any} */ ((await WebAssembly.instantiate(module, { env: MATH })).exports);
  const places = manifest.offsets.map((/** @type {number} */ offset) => code.base() + offset);
  new Uint8Array(code.memory.buffer).set(stored, places.pop());
  code.setup();

  const { inputs, outputs } = /** @type {import("./loader.js").Network} */ (manifest);
  const [given, results] = [inputs, outputs].map((ports) =>
    ports.map((port) => {
      const length = port.shape.reduce((a, b) => a * b, 1);
      return { port: { ...port }, view: new ARRAYS[port.dtype](code.memory.buffer, places.shift(), length) };
    }),
  );
  return {
    inputs,
    outputs,
    relaxed: Boolean(quicker),
    run(arrays) {
      for (const { port, view } of given) fill(port, view, arrays?.[port.name]);
      code.run();
      return Object.fromEntries(results.map(({ port, view }) => [port.name, view.slice()]));
    },
  };
}
