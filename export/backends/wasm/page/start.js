// Loads the model and checks it. Only a model that passes is offered to the visitor.

import { byId, element, guarded, pause } from "./dom.js";

/** @typedef {import("../loader.js").Network} Network */
/** @typedef {typeof import("../loader.js")} Loader */
/** @typedef {{ name: string, stamp: string, checksum: number, input: string | null }} Folder */
/**
 * An input repeats its pattern until it has its length. Of an output, every `step`th value is stored.
 * @typedef {object} StoredCall
 * @property {number[]} sizes
 * @property {{ length: number, pattern: string }[]} inputs
 * @property {{ length: number, step: number, values: string, tolerance: number }[]} outputs
 */

/** @type {Folder} */
export const folder = JSON.parse(byId("folder").textContent ?? "");

/** The stamp changes with each export, so no cache can answer with an older file. @param {string} suffix */
export function addressOf(suffix) {
  return `./${folder.name}${suffix}?v=${folder.stamp}`;
}

/** @param {"passed" | "failed" | "warning"} kind @param {string} text */
function announce(kind, text) {
  Object.assign(byId("verdict"), { className: kind, textContent: text });
}

/** `crypto.subtle` is missing where a phone opens the page by plain HTTP. @param {Uint8Array} bytes */
function adler32(bytes) {
  let [low, high] = [1, 0];
  for (let at = 0; at < bytes.length; at++) {
    low = (low + bytes[at]) % 65521;
    high = (high + low) % 65521;
  }
  return high * 65536 + low;
}

/** @param {any} got @param {any} wanted @param {number} tolerance */
function isClose(got, wanted, tolerance) {
  if (got === wanted || Object.is(got, wanted)) return true;
  const slack = tolerance && tolerance + (Number.isInteger(wanted) ? 0 : 1e-5 * Math.abs(wanted));
  return Number.isFinite(wanted) && Math.abs(got - wanted) <= slack;
}

/** @param {Loader} loader @param {Network} net @param {StoredCall} call */
function checkCall({ ARRAYS }, net, call) {
  /** @type {(text: string, port: import("../loader.js").Port) => any} */
  const decoded = (text, { dtype }) =>
    new ARRAYS[dtype](Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
  const sizes = Object.fromEntries(net.dims.map(({ name }, n) => [name, call.sizes[n]]));
  const inputs = net.inputs.map((port, n) => {
    const pattern = decoded(call.inputs[n].pattern, port);
    const values = new pattern.constructor(call.inputs[n].length);
    for (let at = 0; at < values.length; at++) values[at] = pattern[at % pattern.length];
    return [port.name, values];
  });
  const began = performance.now();
  const outputs = net.run(Object.fromEntries(inputs), sizes);
  const time = performance.now() - began;
  let [compared, wrong] = [0, 0];
  net.outputs.forEach((port, n) => {
    const { length, step, values, tolerance } = call.outputs[n];
    const [got, wanted] = [outputs[port.name], decoded(values, port)];
    compared += wanted.length;
    for (let at = 0; at < wanted.length; at++) {
      if (got.length !== length || !isClose(got[at * step], wanted[at], tolerance)) wrong++;
    }
  });
  const place = net.dims.length
    ? ` at ${net.dims.map(({ name }) => `${name}=${sizes[name]}`).join(", ")}`
    : "";
  const outcome = `${compared - wrong} of ${compared} stored values match`;
  return { wrong, line: `A call${place} took ${time.toFixed(1)} ms, and ${outcome}.` };
}

/**
 * Relaxed SIMD rounds differently on each processor, which may break a tie the other way. The plain build
 * then serves.
 * @param {Loader} loader @param {Uint8Array<ArrayBuffer>} wasm
 * @returns {Promise<{ net: Network, wrong: number }>}
 */
async function checkedNetwork(loader, wasm, relaxed = true) {
  const net = await loader.load({ wasm, relaxed });
  await pause();
  /** @type {StoredCall[]} */
  const calls = JSON.parse(byId("samples").textContent ?? "").calls;
  const results = calls.map((call) => checkCall(loader, net, call));
  const wrong = results.reduce((sum, result) => sum + result.wrong, 0);
  if (wrong && net.relaxed) return checkedNetwork(loader, wasm, false);
  const lines = [...results.map(({ line }) => line), `It runs with ${net.relaxed ? "relaxed " : ""}SIMD.`];
  byId("details").replaceChildren(...lines.map((line) => element("li", {}, line)));
  net.reset();
  return { net, wrong };
}

/** Gives nothing, and says why, unless the model can be trusted. */
async function trustedNetwork() {
  if (location.protocol === "file:") {
    const address = `http://localhost:8000/${location.pathname.split("/").pop()}`;
    const remedy = `Run “python -m http.server” in its folder and open ${address}, or upload the folder to any static host.`;
    return announce("warning", `A page that was opened as a file may not load the model. ${remedy}`);
  }
  const [loader, response] = await Promise.all([
    import(addressOf(".js")),
    fetch(addressOf(".wasm"), { cache: "no-cache" }),
  ]);
  if (!response.ok) throw new Error(`${folder.name}.wasm has the status ${response.status}.`);
  const wasm = new Uint8Array(await response.arrayBuffer());
  if (adler32(wasm) !== folder.checksum) {
    const remedy = "Reload the page. If that does not help, upload the whole folder again.";
    return announce(
      "warning",
      `${folder.name}.wasm is not the file that this page was written for. ${remedy}`,
    );
  }
  const { net, wrong } = await checkedNetwork(loader, wasm);
  if (wrong)
    return announce("failed", `FAILED: ${wrong} values of the self-check are wrong in this browser.`);
  return net;
}

/** @param {(net: Network) => unknown} [offer] It fills the section in which the visitor tries the model. */
export async function start(offer) {
  const net = await trustedNetwork().catch((error) =>
    announce("failed", `FAILED to load the model: ${error.message}`),
  );
  if (!net) return;
  if (offer) await guarded(offer)(net);
  byId("trial").hidden = !offer;
  announce("passed", "Passed its self-check in this browser.");
}
