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
const STAMP = ""; // An export puts its module's here.
const BUNDLE_FOLDER =
  /** @type {any} */ (globalThis).document?.currentScript?.src?.replace(/[^/]*$/, "") ?? "";
const CUT_SHORT = "The .wasm file is cut short, or is not one of qship's.";
const MATH = {
  logf: Math.log,
  sinf: Math.sin,
  cosf: Math.cos,
  powf: (/** @type {number} */ x, /** @type {number} */ y) => (x === 1 ? 1 : x ** y),
  fmodf: (/** @type {number} */ x, /** @type {number} */ y) => x % y,
};

/** @type {Record<string, (a: number, b: number) => number>} */
const ARITHMETIC = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / b),
  "%": (a, b) => a % b,
  min: Math.min,
  max: Math.max,
};

/** @typedef {import("./loader.js").Port} Port */

/**
 * @param {URL | string | ArrayBuffer | ArrayBufferView} source @param {RequestInit} [options]
 * @returns {Promise<Uint8Array<ArrayBuffer>>}
 */
async function bytesOf(source, options) {
  if (ArrayBuffer.isView(source)) {
    return new Uint8Array(/** @type {ArrayBuffer} */ (source.buffer), source.byteOffset, source.byteLength);
  }
  if (typeof source !== "string" && !(source instanceof URL)) return new Uint8Array(source);
  const files = /** @type {any} */ (globalThis).process?.getBuiltinModule?.("fs");
  if (files && !/^(https?|data|blob):/i.test(`${source}`)) {
    return files.promises.readFile(/^file:/i.test(`${source}`) ? new URL(source) : source);
  }
  const response = await fetch(source, options).catch((cause) => {
    const reasons = "the network, CORS, and connect-src in a Content Security Policy";
    throw new Error(`${source} could not be fetched. Check ${reasons}.`, { cause });
  });
  if (!response.ok) throw new Error(`${source} could not be fetched: status ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}

/** Bundlers look for this very expression. Some leave it no URL, and the file then lies beside the bundle. */
function ownAddress() {
  try {
    return new URL("model.wasm", import.meta.url);
  } catch {
    return `${BUNDLE_FOLDER}model.wasm`;
  }
}

/** A cache may hold the module of an earlier export. */
async function ownModule() {
  const address = ownAddress();
  try {
    const cached = await bytesOf(address);
    const isCurrent = !STAMP || manifestOf(partsOf(cached)).stamp === STAMP;
    return isCurrent ? cached : await bytesOf(address, { cache: "reload" });
  } catch (cause) {
    const remedy = `${address}`.includes("/.vite/")
      ? "Before Vite 8, list the package in optimizeDeps.exclude."
      : `If a bundler left it behind, copy it to ${address}, or give it as load({ wasm }).`;
    throw new Error(`${/** @type {Error} */ (cause).message} ${remedy}`, { cause });
  }
}

/** @param {Record<string, Uint8Array>} parts */
function manifestOf(parts) {
  return JSON.parse(new TextDecoder().decode(parts.qship));
}

/** @param {Error} cause @returns {never} */
function explainRefusal(cause) {
  if (!/CSP|unsafe-eval/.test(cause.message)) throw cause;
  const remedy = "Add 'wasm-unsafe-eval' to its script-src.";
  throw new Error(`The page's Content Security Policy forbids WebAssembly. ${remedy}`, { cause });
}

/**
 * The custom sections by name, and as `plain` the module before them. The browser would copy them twice.
 * @param {Uint8Array<ArrayBuffer>} bytes
 */
function partsOf(bytes) {
  /** @type {Record<string, Uint8Array<ArrayBuffer>>} */
  const parts = {};
  if (bytes[0] !== 0) throw new Error(CUT_SHORT); // Many servers answer a wrong address with a page.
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
 * @param {Port} port @param {number[]} shape @param {any} view @param {any} values
 */
function fill({ name, dtype, scale }, shape, view, values) {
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

/** @param {number[]} shape */
function countOf(shape) {
  return shape.reduce((a, b) => a * b, 1);
}

/**
 * The size of each dimension, in order. An input that has only one unknown size tells it by its length.
 * @param {import("./loader.js").Dimension[]} dims @param {Record<string, number> | undefined} given
 * @param {Port[]} ports @param {any[]} arrays
 */
function sizesOf(dims, given, ports, arrays) {
  const known = new Map(Object.entries(given ?? {}).filter(([, size]) => size !== undefined));
  for (const name of known.keys()) {
    if (!dims.some((dim) => dim.name === name)) throw new RangeError(`There is no dimension "${name}".`);
  }
  for (let round = known.size; round < dims.length; round++) {
    ports.forEach(({ name, shape }, place) => {
      const sizes = shape.map((size) => (typeof size === "string" ? (known.get(size) ?? size) : size));
      const open = sizes.filter((size) => typeof size === "string");
      if (new Set(open).size !== 1 || arrays[place]?.length === undefined) return;
      const rest = arrays[place].length / countOf(sizes.filter((size) => typeof size !== "string"));
      const size = Math.round(rest ** (1 / open.length));
      if (size ** open.length !== rest) {
        const found = `${arrays[place].length} values`;
        throw new RangeError(`The input "${name}" is ${sizes.join("x")}, which cannot be ${found}.`);
      }
      known.set(String(open[0]), size);
    });
  }
  return dims.map(({ name, min, max, step = 1, sizes }) => {
    const size = known.get(name);
    if (size === undefined)
      throw new RangeError(`The size of "${name}" is unknown: give it among the sizes.`);
    const isInRange = Number.isInteger(size) && size >= min && size <= max && (size - min) % step === 0;
    if (sizes ? sizes.includes(size) : isInRange) return size;
    const allowed = sizes?.join(" or ") ?? `${min} to ${max}${step > 1 ? ` in steps of ${step}` : ""}`;
    const shown = typeof size === "string" ? JSON.stringify(size) : String(size);
    throw new RangeError(`The dimension "${name}" takes ${allowed}, and not ${shown}.`);
  });
}

/**
 * The shape of each input and then of each output. In the manifest, [n] refers to the nth size.
 * @param {any} manifest @param {number[]} sizes @returns {number[][]}
 */
function shapesAt({ formulas, shapes }, sizes) {
  const known = [...sizes];
  const value = (/** @type {number | number[]} */ entry) => (Array.isArray(entry) ? known[entry[0]] : entry);
  for (const [symbol, a, b] of formulas) known.push(ARITHMETIC[symbol](value(a), value(b)));
  return shapes.map((/** @type {any[]} */ shape) => shape.map(value));
}

/** A state's output as its input takes it. @param {any} values @param {Port} from @param {Port} to */
function carriedOver(values, from, to) {
  if (from.scale === to.scale && from.zeroPoint === to.zeroPoint) return values.slice();
  return ARRAYS[to.dtype].from(values, (/** @type {number} */ value) => {
    const real = (value - (from.zeroPoint ?? 0)) * (from.scale ?? 1);
    if (!to.scale) return real;
    const [least, beyond] = RANGES[to.dtype];
    return Math.min(Math.max(Math.round(real / to.scale) + (to.zeroPoint ?? 0), least), beyond - 1);
  });
}

/** Repeats the stored bytes until they fill that shape. @param {string} text @param {Port} port @param {number[]} shape */
function initialState(text, { dtype }, shape) {
  const pattern = new ARRAYS[dtype](Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  return ARRAYS[dtype].from(
    { length: countOf(shape) },
    (/** @type {unknown} */ _, /** @type {number} */ at) => pattern[at % pattern.length],
  );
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
export async function load({ wasm, weights, relaxed = true, onStep } = {}) {
  const content = await (wasm ? bytesOf(wasm) : ownModule());
  const parts = partsOf(content);
  const manifest = manifestOf(parts);
  if (!parts.weights && !manifest.weights) throw new Error(CUT_SHORT);
  const stored = parts.weights ?? (await bytesOf(weights ?? new ArrayBuffer(0)));
  if (manifest.weights && `${manifest.weights}` !== `${stored.length},${crc32(stored)}`) {
    throw new Error("These weights are not from the file that the module was compiled for.");
  }
  const quicker = relaxed && parts.relaxed && (await WebAssembly.compile(parts.relaxed).catch(() => null));
  const module = quicker || (await WebAssembly.compile(parts.plain).catch(explainRefusal));
  const env = { ...MATH, end_step: onStep ?? (() => {}) };
  const code = /** @type {any} */ ((await WebAssembly.instantiate(module, { env })).exports);
  if (code.miscompiles?.()) return load({ wasm: content, weights: stored, relaxed: false, onStep });
  const places = manifest.offsets.map((/** @type {number} */ offset) => code.base() + offset);
  new Uint8Array(code.memory.buffer).set(stored, places.pop());
  code.setup();
  if (onStep) code.watch();

  const { inputs, outputs, dims = [] } = /** @type {import("./loader.js").Network} */ (manifest);
  /** @type {{ input: number, output: number, initial: string }[]} */
  const states = manifest.states ?? [];
  const ports = [...inputs, ...outputs].map((port) => ({ ...port, shape: [...port.shape] }));
  const given = ports.slice(0, inputs.length);

  /** @param {number[]} sizes */
  function layoutAt(sizes) {
    const shapes = dims.length ? shapesAt(manifest, sizes) : ports.map((port) => port.shape);
    return ports.map((port, n) => {
      const view = new ARRAYS[port.dtype](code.memory.buffer, places[n], countOf(shapes[n]));
      return { port, shape: shapes[n], view };
    });
  }

  /** The last call's sizes, and its layout. */
  let last = { sizes: /** @type {number[]} */ ([]), layout: dims.length ? [] : layoutAt([]) };
  /** What the last call left for each input that is a state. @type {any[]} */
  let carried = [];
  return {
    inputs,
    outputs,
    dims,
    states: states.map(({ input, output }) => ({ input: inputs[input].name, output: outputs[output].name })),
    detections: manifest.contract.detections,
    relaxed: Boolean(quicker),
    run(arrays, sizes) {
      const values = given.map(({ name }, n) => arrays?.[name] ?? carried[n]);
      const chosen = dims.length ? sizesOf(dims, sizes, given, values) : [];
      if (chosen.some((size, n) => size !== last.sizes[n]))
        last = { sizes: chosen, layout: layoutAt(chosen) };
      const { layout } = last;
      const results = layout.slice(given.length);
      for (const { input, initial } of states) {
        const { port, shape, view } = layout[input];
        values[input] ??= initialState(initial, port, shape);
        if (values[input] === carried[input] && carried[input].length !== view.length) {
          throw new RangeError(`The state "${port.name}" has another size. Call reset() first.`);
        }
      }
      given.forEach((port, n) => {
        fill(port, layout[n].shape, layout[n].view, values[n]);
      });
      if (code.run(...chosen))
        throw new RangeError(`The memory has no room for the sizes ${chosen.join(", ")}.`);
      for (const { input, output } of states)
        carried[input] = carriedOver(results[output].view, results[output].port, given[input]);
      return Object.fromEntries(results.map(({ port, view }) => [port.name, view.slice()]));
    },
    outputShapes(sizes) {
      const results = layoutAt(sizesOf(dims, sizes, [], [])).slice(given.length);
      return Object.fromEntries(results.map(({ port, shape }) => [port.name, [...shape]]));
    },
    reset() {
      carried = [];
    },
  };
}
