// The page's side of compiled_browser.py. Each opener gives a function that runs the model once.

/** @typedef {{ name: string, shape: number[] }} Input */
/** @typedef {Input & { values: Float32Array }} Feed */
/** @typedef {() => Float32Array | Promise<Float32Array>} Call */

const read = async (/** @type {string} */ path) => new Uint8Array(await (await fetch(path)).arrayBuffer());
const script = (/** @type {string} */ path) => import(path);

/** @param {Feed[]} feeds @param {boolean} relaxed @returns {Promise<Call>} */
async function compiled(feeds, relaxed) {
  const net = await (await script("./net.js")).load({ relaxed });
  const inputs = Object.fromEntries(feeds.map(({ name, values }) => [name, values]));
  return () => net.run(inputs)[net.outputs[0].name];
}

/** @type {Record<string, (feeds: Feed[]) => Promise<Call>>} */
const OPENERS = {
  qship: (feeds) => compiled(feeds, true),
  "qship, plain SIMD": (feeds) => compiled(feeds, false),
  async "LiteRT.js"(feeds) {
    const content = read("net.tflite");
    const { loadRuntime } = await script("./litert.js");
    const runtime = await loadRuntime((/** @type {string} */ file) => read(`litert/${file}`));
    const model = await runtime.open(await content);
    return async () => (await model.run(feeds))[0].values;
  },
  async "onnxruntime-web"(feeds) {
    const content = read("net.onnx");
    const ort = await script("./ort/dist/ort.wasm.bundle.min.mjs");
    ort.env.wasm.numThreads = 1;
    const session = await ort.InferenceSession.create(await content);
    const inputs = Object.fromEntries(
      feeds.map((x) => [x.name, new ort.Tensor("float32", x.values, x.shape)]),
    );
    return async () => (await session.run(inputs))[session.outputNames[0]].data;
  },
};

/** @type {Record<string, Call>} */
const opened = {};

/** @param {{ engine: string, inputs: Input[] }} request */
export async function firstAnswer({ engine, inputs }) {
  const feeds = inputs.map((input) => {
    const length = input.shape.reduce((a, b) => a * b);
    return { ...input, values: Float32Array.from({ length }, (_, at) => (((at * at) % 5) % 3) - 1) };
  });
  const began = performance.now();
  opened[engine] = await OPENERS[engine](feeds);
  const answer = await opened[engine]();
  return { milliseconds: performance.now() - began, answer: [...answer] };
}

/**
 * The engines take turns, in bursts that are long beside the clock's step. Gives each burst's time for one call.
 * @param {{ rounds: number }} request
 */
export async function race({ rounds }) {
  /** @type {Record<string, number[]>} */
  const times = Object.fromEntries(Object.keys(opened).map((engine) => [engine, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [engine, call] of Object.entries(opened)) {
      const began = performance.now();
      let calls = 0;
      for (; performance.now() - began < 4; calls++) await call();
      times[engine].push((performance.now() - began) / calls);
    }
    await new Promise((resume) => setTimeout(resume)); // Lets the optimising compiler install its code.
  }
  return times;
}

/** @param {{ engine: string, calls: number }} request */
export async function burst({ engine, calls }) {
  for (let call = 0; call < calls; call++) await opened[engine]();
  return calls;
}
