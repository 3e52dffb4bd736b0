// The page's side of latency.py. Each opener gives a function that makes one call.

const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };
const BURST = 20; // In milliseconds, which is long beside the clock's step.
const FEWEST_ROUNDS = 3;

const read = async (address) => (await fetch(address)).arrayBuffer();

async function byName(feeds, wrap) {
  const entries = feeds.map(async (x) => [x.name, wrap(new ARRAYS[x.dtype](await read(x.address)), x)]);
  return Object.fromEntries(await Promise.all(entries));
}

async function openOwn({ loader, own, sizes }) {
  const net = await (await import(`./${loader}`)).load();
  const inputs = await byName(own, (values) => values);
  return () => net.run(inputs, sizes);
}

async function openPeer({ peer }) {
  const ort = await import("./ort/dist/ort.wasm.bundle.min.mjs");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(await read("peer.onnx"));
  const inputs = await byName(peer, (values, { dtype, shape }) => new ort.Tensor(dtype, values, shape));
  return () => session.run(inputs);
}

/** The two take turns. Gives for each the milliseconds of one call in its quickest burst. */
export async function race(request) {
  const calls = { own: await openOwn(request) };
  if (request.peer) calls.peer = await openPeer(request);
  const [least, end] = [{}, performance.now() + 1000 * request.seconds];
  for (let round = 0; round < FEWEST_ROUNDS || performance.now() < end; round++) {
    for (const [name, call] of Object.entries(calls)) {
      const began = performance.now();
      let count = 0;
      for (; performance.now() - began < BURST; count++) await call();
      least[name] = Math.min(least[name] ?? Infinity, (performance.now() - began) / count);
    }
    await new Promise((resume) => setTimeout(resume)); // The optimising compiler can then install its code.
  }
  return least;
}
