// The site's manifest, which the builder writes, and the files that it lists.

/** @typedef {{ url: string, bytes: number, sha256?: string }} Download */
/** @typedef {{ source: string, atol: number, rtol: number, q: (number | null)[][] }} Expectation */
/**
 * @typedef {object} Manifest
 * @property {number} version
 * @property {string} [build] A hash of the site's files.
 * @property {Download & { name: string, precision: string }} model
 * @property {Download | null} [engine] Code that was compiled for the model.
 * @property {{ name: string, files: Record<string, Download> } | null} runtime LiteRT.js.
 * @property {{ games: string[], expected: Expectation[] }} check
 * @property {string[]} files
 */

export const MANIFEST = "qship-site.json";
const VERSION = 1;
export const TRY_AGAIN = "Check your connection, then try again.";
export const UPLOAD = "Reload the page. If this is your site, upload every file of one build.";

/** @param {string} url LiteRT.js is large, so builds share it. Its address changes whenever its content does. */
export const isVersioned = (url) =>
  /litert(js\/core@|-)\d[\d.]*\/(dist\/|wasm\/)?(index|litert_\w+)\.\w+$/.test(url);

/**
 * A file's address names its build, so that no cache can answer with the file of another.
 * @param {string} name
 * @param {string} query The worker's own address has the one that it needs.
 */
export function addressOf(name, query = location.search) {
  return new URL(isVersioned(name) ? name : name + query, location.href).href;
}

/** @returns {Promise<Manifest>} */
export async function readManifest() {
  const manifest = await (await get(MANIFEST)).json().catch(() => null);
  if (manifest?.version !== VERSION)
    throw new Error(`${MANIFEST} is damaged or from another version. ${UPLOAD}`);
  return manifest;
}

/**
 * @param {Download} file
 * @param {(bytes: number) => void} onBytes Called with the size of each piece that arrives.
 */
export async function download(file, onBytes) {
  const { url } = file;
  const reader = (await get(url)).body?.getReader();
  const pieces = [];
  while (reader) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error(`The download of ${url} broke off. ${TRY_AGAIN}`);
    });
    if (done) break;
    pieces.push(value);
    onBytes(value.length);
  }
  const content = new Uint8Array(await new Blob(pieces).arrayBuffer());
  if (await isIntact(file, content)) return content;
  throw new Error(`${url} is not the file that this site was built with. ${UPLOAD}`);
}

/**
 * Some hosts answer a missing file with their front page. Hashing needs HTTPS or localhost.
 * @param {Download} file
 * @param {Uint8Array<ArrayBuffer>} content
 */
export async function isIntact({ bytes, sha256 }, content) {
  return content.length === bytes && (!sha256 || !crypto.subtle || sha256 === (await hash(content)));
}

/** @param {string} url */
async function get(url) {
  const cache = isVersioned(url) ? "default" : "no-cache";
  const response = await fetch(addressOf(url), { cache }).catch(() => {
    throw new Error(`${url} could not be fetched. ${TRY_AGAIN}`);
  });
  if (response.ok) return response;
  const missing = response.status === 404 || response.status === 410;
  const [cause, remedy] = missing ? ["is missing", UPLOAD] : ["could not be fetched", "Try again later."];
  throw new Error(`${url} ${cause}: the server answered ${response.status}. ${remedy}`);
}

/** @param {Uint8Array<ArrayBuffer>} content */
async function hash(content) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  return [...digest].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}
