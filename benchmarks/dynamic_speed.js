// The page's side of dynamic_speed.py.

/** @typedef {Record<string, number[]>} Tokens */

const script = (/** @type {string} */ path) => import(path);

/** @type {Record<string, (tokens: Tokens) => Float32Array | Promise<Float32Array>>} */
const engines = {};
/** @type {Tokens} */
let sentence = {};

/** @param {{ builds: Record<string, { folder: string, relaxed: boolean }>, peer: string }} request */
export async function open({ builds, peer }) {
  for (const [name, { folder, relaxed }] of Object.entries(builds)) {
    const net = await (await script(`./${folder}/net.js`)).load({ relaxed });
    engines[name] = (tokens) => net.run(tokens)[net.outputs[0].name];
  }
  const ort = await script("./ort/dist/ort.wasm.bundle.min.mjs");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create("net.onnx");
  const tensor = (/** @type {number[]} */ x) => new ort.Tensor("int64", x.map(BigInt), [1, x.length]);
  engines[peer] = async (tokens) => {
    const inputs = Object.fromEntries(Object.entries(tokens).map(([name, x]) => [name, tensor(x)]));
    return (await session.run(inputs))[session.outputNames[0]].data;
  };
}

/** Sets the sentence of later calls, and gives each engine's answer. @param {Tokens} tokens */
export async function feed(tokens) {
  sentence = tokens;
  /** @type {Record<string, number[]>} */
  const answers = {};
  for (const [name, run] of Object.entries(engines)) answers[name] = [...(await run(sentence))];
  return answers;
}

/** Gives the milliseconds of the quickest call. @param {{ engine: string, calls: number }} request */
export async function burst({ engine, calls }) {
  let least = Infinity;
  for (let call = 0; call < calls; call++) {
    const began = performance.now();
    await engines[engine](sentence);
    least = Math.min(least, performance.now() - began);
  }
  return least;
}
