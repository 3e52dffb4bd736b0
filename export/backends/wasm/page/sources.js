// Takes a file, a camera or a microphone from the visitor.

import { addButton, byId, element, guarded } from "./dom.js";

/**
 * A file may be chosen, dropped anywhere on the page, or pasted.
 * @param {string} noun @param {string} accept @param {(file: File) => unknown} use
 */
export function offerFile(noun, accept, use) {
  const take = guarded((/** @type {FileList | null | undefined} */ files) => files?.[0] && use(files[0]));
  const picker = element("input", { type: "file", accept, hidden: true });
  picker.onchange = () => {
    take(picker.files);
    picker.value = "";
  };
  addButton(`Choose a ${noun}`, () => picker.click()).after(picker);
  byId("stage").append(element("p", { className: "drop" }, `Or drop a ${noun} here.`));
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    take(event.dataTransfer?.files);
  });
  document.addEventListener("paste", (event) => take(event.clipboardData?.files));
}

/** @param {string} noun @param {MediaStreamConstraints} constraints */
async function openDevice(noun, constraints) {
  if (!navigator.mediaDevices)
    throw new Error(`The ${noun} needs a page on HTTPS or localhost. A file works.`);
  try {
    return await navigator.mediaDevices.getUserMedia(constraints);
  } catch (error) {
    const isRefused = /** @type {Error} */ (error).name === "NotAllowedError";
    const cause = isRefused ? "is not allowed for this page" : "is missing or in use";
    throw new Error(`The ${noun} ${cause}. A file works without it.`);
  }
}

/**
 * Adds a button that turns a device on and off. `use` lasts until its signal ends it, or it fails.
 * @param {string} noun @param {() => MediaStreamConstraints} constraints
 * @param {(stream: MediaStream, signal: AbortSignal) => Promise<void>} use
 */
export function offerDevice(noun, constraints, use) {
  /** @type {AbortController | null} */
  let session = null;
  const button = addButton(`Use the ${noun}`, () => (session ? turnOff() : turnOn()));

  function turnOff() {
    session?.abort();
    session = null;
    button.textContent = `Use the ${noun}`;
  }

  async function turnOn() {
    turnOff();
    session = new AbortController();
    const { signal } = session;
    button.textContent = `Stop the ${noun}`;
    /** @type {MediaStreamTrack[]} */
    let tracks = [];
    const release = () => {
      for (const track of tracks) track.stop();
    };
    signal.onabort = release;
    try {
      const stream = await openDevice(noun, constraints());
      tracks = stream.getTracks();
      tracks[0].onended = turnOff;
      if (!signal.aborted) await use(stream, signal);
    } finally {
      release();
      if (!signal.aborted) turnOff();
    }
  }

  return { turnOn, turnOff, isOn: () => session !== null };
}
