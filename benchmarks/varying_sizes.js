// Times compiled networks in turn for varying_sizes.py, and prints the least processor time of each.

import node from "node:process";
import { pathToFileURL } from "node:url";
import { setFlagsFromString } from "node:v8";

if (Number.parseInt(node.versions.node, 10) < 21) setFlagsFromString("--experimental-wasm-relaxed-simd");

/** @type {{ rounds: number, calls: { loader: string, sizes?: Record<string, number>, counts: number[] }[] }} */
const request = JSON.parse(node.argv[2]);
const [networks, calls] = [new Map(), []];
for (const { loader, sizes, counts } of request.calls) {
  const { load, ARRAYS } = await import(pathToFileURL(loader));
  /** @type {import("../export/backends/wasm/loader.js").Network} */
  const net = networks.get(loader) ?? (await load());
  networks.set(loader, net);
  const inputs = Object.fromEntries(
    net.inputs.map(({ name, dtype }, n) => [name, new ARRAYS[dtype](counts[n]).fill(1)]),
  );
  calls.push({ run: () => net.run(inputs, sizes), least: Infinity });
}
for (let round = 0; round < request.rounds; round++) {
  for (const call of calls) {
    const before = node.cpuUsage();
    call.run();
    const { user, system } = node.cpuUsage(before);
    call.least = Math.min(call.least, (user + system) / 1e6);
  }
}
console.log(JSON.stringify(calls.map((call) => call.least)));
