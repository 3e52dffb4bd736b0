// The two ways to run a .tflite file. Each names the files that it needs, and then opens the model with them.

import { load } from "./loader.js";
import { DAMAGED } from "./signature.js";
import { addressOf, TRY_AGAIN, UPLOAD } from "./site.js";

/** @typedef {import("./site.js").Manifest} Manifest */
/** @typedef {Uint8Array<ArrayBuffer>} Bytes */
/**
 * @typedef {object} Runner
 * @property {string} name
 * @property {import("./site.js").Download[]} files
 * @property {(files: Bytes[], model: Bytes) => Promise<import("./network.js").Run>} open
 */

/**
 * @param {import("./site.js").Download} engine
 * @returns {Runner}
 */
export function compiledRunner(engine) {
  return {
    name: `Compiled, ${Math.ceil(engine.bytes / 1e3)} kB of wasm`,
    files: [engine],
    async open([wasm], weights) {
      const { inputs, outputs, run } = await load({ wasm, weights }).catch(({ message }) => {
        throw new Error(`${engine.url} cannot run the model: ${message.replace(/\.?$/, ".")} ${UPLOAD}`);
      });
      return (values) => /** @type {any} */ (run({ [inputs[0].name]: values })[outputs[0].name]);
    },
  };
}

/**
 * @param {Manifest} manifest
 * @returns {Promise<Runner>}
 */
export async function liteRtRunner({ runtime }) {
  if (!runtime) throw new Error("This site was built without LiteRT.js, so it plays its own model only.");
  /** @type {typeof import("./litert.js")} */
  const { loadRuntime, runtimeFiles } = await import(addressOf("litert.js")).catch(() => {
    throw new Error(`litert.js could not be fetched. ${TRY_AGAIN}`);
  });
  const names = runtimeFiles();
  return {
    name: runtime.name,
    files: names.map((name) => runtime.files[name]),
    async open(files, content) {
      const library = await loadRuntime(async (name) => files[names.indexOf(name)]);
      const { inputs, run } = await library.open(content).catch((error) => {
        throw /from buffer/.test(error.message) ? new Error(DAMAGED) : error;
      });
      const { shape } = inputs[0];
      return async (values) => (await run([{ values, shape }]))[0].values;
    },
  };
}
