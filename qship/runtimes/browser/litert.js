// Loads LiteRT.js and runs .tflite files with it, in a page or a worker. `qship verify` tests this very
// file, and the web demo ships it.

/** @typedef {typeof import("@litertjs/core")} Core */
/** @typedef {import("@litertjs/core").TypedArray | Int8Array | Int16Array} Values */
/** @typedef {{ name: string, dtype: string, shape: number[] }} Spec */
/** @typedef {{ values: Values, shape: number[] }} Tensor */
/**
 * @typedef {object} Model
 * @property {Spec[]} inputs
 * @property {Spec[]} outputs
 * @property {(inputs: Tensor[]) => Promise<Tensor[]>} run Takes and gives tensors in the order of the specs.
 * @property {() => void} close
 */
/**
 * @typedef {object} Runtime
 * @property {(content: Uint8Array, signature?: string) => Promise<Model>} open
 * @property {() => number} heapBytes Roughly how much wasm memory is in use.
 */

const LOADER_IMPORT = 'import { createWasmLib } from "@litertjs/wasm-utils";';
// Its wasm passes any type in and out, but its script lists only three.
const TYPE_LIST = "var DATATYPES = Object.freeze([";
const MORE_TYPES = `{ dtype: "int8", typedArrayConstructor: Int8Array, elementType: ElementType.INT8 },
  { dtype: "int16", typedArrayConstructor: Int16Array, elementType: ElementType.INT16 },`;
// A module with one relaxed SIMD instruction. Browsers that refuse it (Safari) need the compat build.
const RELAXED_SIMD = "AGFzbQEAAAABBQFgAAF7AwIBAAoPAQ0AQQH9D0EC/Q/9gAIL";

/** The three files of the npm package that this browser needs. */
export function runtimeFiles() {
  const relaxed = WebAssembly.validate(Uint8Array.from(atob(RELAXED_SIMD), (letter) => letter.charCodeAt(0)));
  const build = relaxed ? "wasm/litert_wasm_internal" : "wasm/litert_wasm_compat_internal";
  return ["dist/index.js", `${build}.js`, `${build}.wasm`];
}

/**
 * @param {(file: string) => Promise<Uint8Array<ArrayBuffer>>} read Gives the bytes of one of `runtimeFiles()`.
 * @returns {Promise<Runtime>}
 */
export async function loadRuntime(read) {
  const [library, glue, wasmBinary] = await Promise.all(runtimeFiles().map(read));
  const decoder = new TextDecoder();
  // The package's own script loader needs a bundler and fails in a module worker. Handing over the bytes
  // instead also makes sub-paths and the host's content types irrelevant.
  const factory = await importSource(`${decoder.decode(glue)}\nexport default ModuleFactory;`);
  const hook = "let createWasmLib; export const setLoader = (loader) => { createWasmLib = loader; };";
  const source = decoder.decode(library).replace(LOADER_IMPORT, hook).replace(TYPE_LIST, `$&${MORE_TYPES}`);
  /** @type {Core & { setLoader(loader: (LiteRt: any) => unknown): void }} */
  const core = await importSource(source);

  /** @type {string[]} */
  const log = [];
  const record = (/** @type {string} */ line) => log.push(line);
  const wasm = await factory.default({ wasmBinary, locateFile: String, print: record, printErr: record });
  core.setLoader((LiteRt) => new LiteRt(wasm));
  // Only the CPU is used. Left alone, LiteRT.js would ask for a GPU and warn where there is none.
  const create = core.Environment.create;
  core.Environment.create = () => create({ webGpuDevice: null });
  await core.loadLiteRt("");

  return {
    open: (content, signature) => openModel(core, log, content, signature),
    heapBytes() {
      // The memory grows in large steps, but the next large block starts right after what is in use.
      const address = wasm._malloc(1 << 20);
      wasm._free(address);
      return address;
    },
  };
}

/** @param {string} source */
async function importSource(source) {
  const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  try {
    return await import(url);
  } finally {
    URL.revokeObjectURL(url);
  }
}

/**
 * @param {Core} core
 * @param {string[]} log
 * @param {Uint8Array} content
 * @param {string} [signature] The first one, if none is named.
 * @returns {Promise<Model>}
 */
async function openModel(core, log, content, signature) {
  const compiled = await failOnLoggedError(log, () => core.loadAndCompile(content, { accelerator: "wasm" }));
  const runner = signature === undefined ? compiled : compiled.signatures[signature];
  /** @param {import("@litertjs/core").TensorDetails} details */
  const toSpec = ({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] });

  /** @param {Tensor[]} inputs */
  async function invoke(inputs) {
    /** @type {import("@litertjs/core").Tensor[]} */
    const held = [];
    try {
      for (const { values, shape } of inputs) held.push(new core.Tensor(/** @type {any} */ (values), shape));
      const outputs = await runner.run([...held]);
      held.push(...outputs);
      return outputs.map((output) => ({
        values: output.toTypedArray(),
        shape: [...output.type.layout.dimensions],
      }));
    } finally {
      for (const tensor of held) tensor.delete(); // The wasm heap has no garbage collector.
    }
  }

  return {
    inputs: runner.getInputDetails().map(toSpec),
    outputs: runner.getOutputDetails().map(toSpec),
    run: (inputs) => failOnLoggedError(log, () => invoke(inputs)),
    close: () => compiled.delete(),
  };
}

/**
 * Where LiteRT.js cannot prepare a model, it logs that and goes on to return whatever is in memory.
 * @template T
 * @param {string[]} log
 * @param {() => Promise<T>} action
 */
async function failOnLoggedError(log, action) {
  log.length = 0;
  const logged = () => [...new Set(log.flatMap((line) => line.match(/^ERROR: (.+)/)?.[1] ?? []))].join(" ");
  let result;
  try {
    result = await action();
  } catch (cause) {
    throw new Error(logged() || (cause instanceof Error ? cause.message : String(cause)), { cause });
  }
  if (logged()) throw new Error(logged());
  return result;
}
