// Times the steps of a compiled model for profile.py, and prints the least milliseconds of each.

const { argv, versions } = /** @type {any} */ (globalThis).process;
const [fs, v8] = await Promise.all(["fs", "v8"].map((name) => import(`node:${name}`)));
const { loader, steps, rounds, sizes } = JSON.parse(argv[2]);

v8.setFlagsFromString("--no-liftoff"); // The baseline compiler's code would not be what users run for long.
if (Number.parseInt(versions.node, 10) < 21) v8.setFlagsFromString("--experimental-wasm-relaxed-simd");

const spent = new Float64Array(steps);
let last = 0;

/** @param {number} step */
function onStep(step) {
  const now = performance.now();
  if (step >= 0) spent[step] += now - last;
  last = now;
}

const { load, ARRAYS } = await import(loader);
/** @type {import("../backends/wasm/loader.js").Network} */
const net = await load({ onStep });
const arrays = net.inputs.map(({ name, dtype }, index) => [
  name,
  new ARRAYS[dtype](new Uint8Array(fs.readFileSync(`.input${index}`)).buffer),
]);
let least = spent.map(() => Number.POSITIVE_INFINITY);
for (let round = 0; round < rounds; round++) {
  spent.fill(0);
  last = performance.now();
  net.run(Object.fromEntries(arrays), sizes);
  least = least.map((best, step) => Math.min(best, spent[step]));
}
console.log(JSON.stringify([...least]));

export {};
