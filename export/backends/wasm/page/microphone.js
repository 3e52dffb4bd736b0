// Gives a microphone's sound at the model's sample rate. Firefox cannot connect it to a context of another
// rate than its own, so the page resamples.

import { pause } from "./dom.js";

const PATIENCE = 10000;
const ZERO_CROSSINGS = 16;
const PASSBAND = 0.94;

/** Processing for calls would change the level, and remove what a model listens for. */
export const UNPROCESSED = {
  audio: { echoCancellation: false, noiseSuppression: false, autoGainControl: false },
};

/** Its text runs on the audio thread, and so it uses nothing from around it. */
function defineTap() {
  const scope = /** @type {any} */ (globalThis);
  class Tap extends scope.AudioWorkletProcessor {
    /** @param {Float32Array[][]} inputs */
    process([[samples]]) {
      if (samples) this.port.postMessage(samples);
      return true;
    }
  }
  scope.registerProcessor("tap", Tap);
}

/**
 * A windowed sinc filter, for sound that arrives in pieces.
 * @param {number} from @param {number} to @returns {(piece: Float32Array) => ArrayLike<number>}
 */
function resampler(from, to) {
  if (from === to) return (piece) => piece;
  const cutoff = PASSBAND * Math.min(to / from, 1);
  const reach = Math.ceil(ZERO_CROSSINGS / cutoff);
  /** @type {number[]} */
  const held = Array(reach).fill(0);
  let position = reach;
  return (piece) => {
    held.push(...piece);
    const made = [];
    for (; position + reach < held.length; position += from / to) {
      let sum = 0;
      for (let at = Math.ceil(position - reach); at <= position + reach; at++) {
        const angle = Math.PI * (at - position);
        const sinc = angle ? Math.sin(cutoff * angle) / angle : cutoff;
        sum += held[at] * sinc * (0.5 + 0.5 * Math.cos(angle / reach));
      }
      made.push(sum);
    }
    position -= held.splice(0, Math.floor(position - reach)).length;
    return made;
  };
}

/**
 * Calls `hear` with each piece of sound, until the function that it gives is called.
 * @param {MediaStream} stream @param {number} rate @param {(piece: ArrayLike<number>) => void} hear
 */
export async function listen(stream, rate, hear) {
  const context = new AudioContext();
  const script = URL.createObjectURL(new Blob([`(${defineTap})()`], { type: "text/javascript" }));
  await context.audioWorklet.addModule(script);
  URL.revokeObjectURL(script);
  const tap = new AudioWorkletNode(context, "tap", { channelCount: 1, channelCountMode: "explicit" });
  const resample = resampler(context.sampleRate, rate);
  tap.port.onmessage = ({ data }) => hear(resample(data));
  // It plays silence. Safari runs only what leads to the speakers.
  context.createMediaStreamSource(stream).connect(tap).connect(context.destination);
  // Without a device for output, Firefox never answers.
  await Promise.race([context.resume(), pause(PATIENCE)]);
  if (context.state !== "running") {
    context.close();
    throw new Error(
      "This browser does not start its sound system, so the microphone is silent. A file works.",
    );
  }
  return () => {
    tap.port.onmessage = null;
    return context.close();
  };
}
