// Runs a compiled model for wasm.py. Each line of input asks for some calls, whose arrays lie in files.

const node = /** @type {any} */ (globalThis).process;
const [fs, readline, url, v8] = await Promise.all(
  ["fs", "readline", "url", "v8"].map((name) => import(`node:${name}`)),
);

/**
 * @param {import("../../export/backends/wasm/loader.js").Network} net @param {any} ARRAYS
 * @param {{ count: number, sizes: Record<string, number> }} request
 */
function run(net, ARRAYS, { count, sizes }) {
  const inputs = net.inputs.map(({ name, dtype }, index) => {
    const all = new ARRAYS[dtype](new Uint8Array(fs.readFileSync(`.input${index}`)).buffer);
    return { name, all, size: all.length / count };
  });
  const calls = Array.from({ length: count }, (_, call) =>
    Object.fromEntries(
      inputs.map(({ name, all, size }) => [name, all.subarray(call * size, (call + 1) * size)]),
    ),
  );
  const began = performance.now();
  const results = calls.map((call) => net.run(call, sizes));
  const seconds = (performance.now() - began) / 1000;
  net.outputs.forEach(({ name }, index) => {
    const file = fs.openSync(`.output${index}`, "w");
    for (const result of results) fs.writeFileSync(file, result[name]);
    fs.closeSync(file);
  });
  // The first release's loader has fixed shapes alone.
  const shapes = net.dims?.length ? net.outputShapes(sizes) : null;
  return { seconds, shapes: net.outputs.map(({ name, shape }) => shapes?.[name] ?? shape) };
}

try {
  if (Number.parseInt(node.versions.node, 10) < 21) v8.setFlagsFromString("--experimental-wasm-relaxed-simd");
  // An old baseline compiler gets the relaxed dot product wrong, and the loader would take the other build.
  if (Number.parseInt(node.versions.node, 10) < 22) v8.setFlagsFromString("--no-liftoff");
  const { load, ARRAYS } = await import(url.pathToFileURL(node.argv[2]));
  const net = await load({ relaxed: JSON.parse(node.argv[3]) });
  const version = `Node.js ${node.versions.node}, ${net.relaxed ? "relaxed SIMD" : "SIMD"}`;
  console.log(JSON.stringify({ version }));
  for await (const line of readline.createInterface({ input: node.stdin })) {
    try {
      console.log(JSON.stringify(run(net, ARRAYS, JSON.parse(line))));
    } catch (error) {
      console.log(JSON.stringify({ error: String(error) }));
    }
  }
} catch (error) {
  console.log(JSON.stringify({ error: String(error) }));
}

export {};
