// The service worker's copy of the site.
//
// The page is stored last, and asks for its files by its own build's name, so it never meets those of another.

import { runtimeFiles } from "./litert.js";
import { addressOf, isIntact, isVersioned, MANIFEST } from "./site.js";

const CODE = ["page.css", "main.js", "worker.js"];

export const scope = /** @type {any} */ (self).registration.scope;
const PREFIX = `qship ${scope} `; // Other sites may share the origin, and so the cache storage.
const CACHE = `${PREFIX}copy`;

/** @param {string} url */
export const kept = (url) => caches.match(url, { cacheName: CACHE, ignoreVary: true });
/** @param {Response | null} [page] Gives nothing for a page that is not ours. */
export const buildOf = async (page) => /data-qship="?(\w+)/.exec((await page?.clone().text()) ?? "")?.[1];

/**
 * Gives the host's page once all that it needs is stored, or null if the address now holds a login or another
 * site. Throws if the host fails.
 * @param {AbortSignal} signal
 * @param {boolean} [withLiteRt] A compiled site needs it only for a visitor's own file.
 */
export async function renew(signal, withLiteRt = false) {
  // Some hosts redirect index.html to its folder, so the folder's address stands for both.
  const page = await fetch(scope, { cache: "reload", redirect: "manual", signal });
  if (page.status >= 500 || [408, 429].includes(page.status)) throw new Error("The host is failing.");
  const build = await buildOf(page);
  if (!build) return null;

  const copy = new Copy(build, signal);
  if (!copy.isStamped(await page.clone().text())) throw new Error("The page is cut short.");
  await Promise.all([
    copy.addModel(withLiteRt),
    copy.add("icon.svg"),
    ...CODE.map((name) => copy.add(name, async (content) => copy.isStamped(await content.text()))),
  ]);
  const answer = new Response(await page.clone().blob(), page); // A later abort cannot spoil this one.
  await navigator.locks.request(CACHE, () => copy.store(page)).catch(unlessDiskIsFull);
  return answer;
}

/** @param {Error} error A full disk must not hold the visitor to an old build. */
function unlessDiskIsFull(error) {
  if (error.name !== "QuotaExceededError") throw error;
}

/** The files of one build, gathered and checked before any is stored. */
class Copy {
  /** @type {Map<string, Response | null>} Null stands for a file that is stored already. */
  #files = new Map();

  /**
   * @param {string} build
   * @param {AbortSignal} signal
   */
  constructor(build, signal) {
    this.build = build;
    this.signal = signal;
  }

  /** @param {string} code The builder ends each file of code with a stamp. */
  isStamped(code) {
    return code.includes(`qship-${this.build}`);
  }

  /**
   * @param {string} name
   * @param {(content: Blob) => Promise<boolean>} isRight
   */
  async add(name, isRight = async () => true) {
    const url = addressOf(name, `?build=${this.build}`);
    // The browser's own cache may hold a wrong file from an earlier try.
    for (const cache of /** @type {const} */ ([isVersioned(url) ? "default" : "no-cache", "reload"])) {
      const response = await fetch(url, { cache, signal: this.signal });
      const content = await response.clone().blob();
      if (response.ok && (await isRight(content))) {
        this.#files.set(url, response);
        return content;
      }
    }
    throw new Error(`${name} is missing, cut short or of another build.`);
  }

  /** @param {boolean} withLiteRt */
  async addModel(withLiteRt) {
    const isOfBuild = async (/** @type {Blob} */ content) => (await content.text()).includes(this.build);
    /** @type {import("./site.js").Manifest} */
    const { model, engine, runtime } = JSON.parse(await (await this.add(MANIFEST, isOfBuild)).text());
    const liteRt = runtime ? runtimeFiles().map((name) => runtime.files[name]) : [];
    const keepsLiteRt = runtime && (withLiteRt || !engine || (await caches.match(liteRt[0].url)));
    const large = [model, ...(engine ? [engine] : []), ...(keepsLiteRt ? liteRt : [])];
    await Promise.all([keepsLiteRt && this.add("litert.js"), ...large.map((file) => this.#addOnce(file))]);
  }

  /** @param {import("./site.js").Download} file */
  async #addOnce(file) {
    const url = addressOf(file.url, `?build=${this.build}`);
    if (await kept(url)) return this.#files.set(url, null);
    return this.add(file.url, async (content) => isIntact(file, new Uint8Array(await content.arrayBuffer())));
  }

  /** @param {Response} page */
  async store(page) {
    const cache = await caches.open(CACHE);
    const previous = await buildOf(await kept(scope));
    await Promise.all([...this.#files].map(([url, response]) => response && cache.put(url, response)));
    await cache.put(scope, page);
    if (previous === this.build) return;
    // The previous build stays, since a page of it may still be loading.
    for (const { url } of await cache.keys()) {
      const inUse = url === scope || this.#files.has(url) || url.endsWith(`?build=${previous}`);
      if (!inUse) await cache.delete(url, { ignoreVary: true });
    }
  }
}

export async function dropOtherCaches() {
  const others = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(others.map((name) => caches.delete(name)));
}
