// The page's side of qship/runtimes/pages.py. Tensors cross as raw bytes, in base64.

import { loadRuntime } from "./litert.js";

/** @typedef {{ values: any, shape: number[], dtype?: string }} Tensor */
/** @typedef {(inputs: Tensor[]) => Promise<Tensor[]>} Invoke */
/** @typedef {{ inputs: string[], outputs: string[], signature: string | null }} Names */
/** @typedef {{ bytes: string, shape: number[], dtype: string }} Packed One call's shape, all calls' bytes. */

/** @type {Record<string, any>} */
const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  uint64: BigUint64Array,
  int64: BigInt64Array,
  float16: /** @type {any} */ (globalThis).Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** @param {string} path */
async function read(path) {
  return new Uint8Array(await (await fetch(path)).arrayBuffer());
}

/**
 * Neither TFLite runtime for the browser can resize an input, even one that the file leaves open.
 * @param {{ name: string, shape: number[] }[]} specs
 * @param {Invoke} invoke
 * @returns {Invoke}
 */
function atFixedShapes(specs, invoke) {
  return async (inputs) => {
    specs.forEach(({ name, shape }, index) => {
      if (String(shape) === String(inputs[index].shape)) return;
      throw new Error(
        `This runtime cannot resize ${name} from (${shape}) to (${inputs[index].shape}). ` +
          "Export the file with that batch size.",
      );
    });
    return invoke(inputs);
  };
}

/** @type {Record<string, (content: Uint8Array, names: Names) => Promise<Invoke>>} */
const OPENERS = {
  async "@litertjs/core"(content, names) {
    const runtime = await loadRuntime((file) => read(`package/${file}`));
    const model = await runtime.open(content, names.signature ?? undefined);
    if (names.signature === null) return atFixedShapes(model.inputs, model.run);
    // A signature lists the tensors in its own order, which need not be the graph's.
    const from = model.inputs.map(({ name }) => names.inputs.indexOf(name));
    const to = names.outputs.map((name) => model.outputs.findIndex((spec) => spec.name === name));
    const run = atFixedShapes(model.inputs, model.run);
    return async (inputs) => {
      const outputs = await run(from.map((index) => inputs[index]));
      return to.map((index) => outputs[index]);
    };
  },

  async "@tensorflow/tfjs-tflite"(content) {
    await new Promise((onload, onerror) => {
      const src = "package/dist/tf-tflite.min.js";
      document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
    });
    const { tflite } = /** @type {any} */ (globalThis);
    tflite.setWasmPath(new URL("package/wasm/", location.href).href);
    // `predict` wraps this runner, and loses scalars and outputs that share a name.
    const { modelRunner } = await tflite.loadTFLiteModel(content.buffer, { numThreads: 1 });
    /** @type {{ name: string, shape: string, data(): any }[][]} */
    const [slots, results] = [modelRunner.getInputs(), modelRunner.getOutputs()];
    const toShape = (/** @type {string} */ text) => (text ? text.split(",").map(Number) : []);
    const specs = slots.map(({ name, shape }) => ({ name, shape: toShape(shape) }));
    return atFixedShapes(specs, async (inputs) => {
      for (const [index, { values }] of inputs.entries()) slots[index].data().set(values);
      if (!modelRunner.infer()) throw new Error("Inference failed.");
      return results.map((result) => ({ values: result.data().slice(), shape: toShape(result.shape) }));
    });
  },

  async "onnxruntime-web"(content, names) {
    const path = "./package/dist/ort.wasm.bundle.min.mjs";
    const ort = await import(path);
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(content, { logSeverityLevel: 3 });
    return async (inputs) => {
      const tensors = inputs.map(({ dtype, values, shape }) => new ort.Tensor(dtype, values, shape));
      const outputs = await session.run(
        Object.fromEntries(names.inputs.map((name, i) => [name, tensors[i]])),
      );
      return names.outputs.map((name) => ({ values: outputs[name].data, shape: outputs[name].dims }));
    };
  },
};

/** @type {Invoke} */
let invoke;

/** @type {string[]} tfjs-tflite's exceptions say that it failed, and only its log says why. */
const logged = [];
for (const level of /** @type {const} */ (["log", "warn", "error"])) {
  console[level] = (line) => logged.push(...(String(line).match(/(?<=^ERROR: ).+/) ?? []));
}

/**
 * @param {any} error
 * @returns {never}
 */
function explain(error) {
  throw new Error([...new Set([error?.message ?? error, ...logged.splice(0).slice(0, 3)])].join(" "));
}

/** @param {{ runtime: string, names: Names }} request */
export async function open({ runtime, names }) {
  invoke = await OPENERS[runtime](await read("model"), names).catch(explain);
}

/** @param {{ calls: number, inputs: Packed[] }} request */
export async function run({ calls, inputs }) {
  const stacks = inputs.map(({ bytes, dtype }) => new ARRAYS[dtype](fromBase64(bytes).buffer));
  /** @type {Tensor[][]} */
  const results = [];
  const start = performance.now();
  for (let call = 0; call < calls; call++) {
    const tensors = inputs.map(({ shape, dtype }, index) => {
      const size = stacks[index].length / calls;
      return { values: stacks[index].subarray(call * size, (call + 1) * size), shape, dtype };
    });
    results.push(await invoke(tensors).catch(explain));
  }
  const seconds = (performance.now() - start) / 1000;
  const outputs = results[0].map(async ({ shape }, index) => {
    const tensors = results.map((result) => result[index]);
    if (tensors.some((tensor) => String(tensor.shape) !== String(shape))) {
      throw new Error(`The shape of output ${index} changes from call to call.`);
    }
    return { shape, bytes: await toBase64(new Blob(tensors.map(({ values }) => values))) };
  });
  return { outputs: await Promise.all(outputs), seconds };
}

/** @param {string} text */
function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return bytes;
}

/** @param {Blob} blob */
async function toBase64(blob) {
  const bytes = new Uint8Array(await blob.arrayBuffer());
  let letters = "";
  for (let at = 0; at < bytes.length; at += 8192)
    letters += String.fromCharCode(...bytes.subarray(at, at + 8192));
  return btoa(letters);
}
