// Feeds sound to a model call by call, and keeps what it gave.

import { byId } from "./dom.js";
import { addPlot, ENVELOPE, trackRow } from "./plot.js";
import { extremes, isWhole, quantised, runModel } from "./tensors.js";

const KEPT_SECONDS = 600; // A microphone may stay on for days.

/**
 * Each call takes `length` samples. The last `hop` are new, and the others are those before them.
 * @typedef {{ rate: number, length: number, hop: number }} Framing
 */

export class SoundStream {
  /** The sound itself, and then each output. @type {import("./plot.js").Track[]} */
  tracks = [];
  calls = 0;
  /** How many samples it was given. */
  heard = 0;

  /**
   * @param {import("../loader.js").Network} net @param {import("../loader.js").Port} port
   * @param {Framing} framing @param {Record<string, number[]>} others The inputs that are no sound.
   */
  constructor(net, port, framing, others) {
    this.net = net;
    this.port = port;
    this.framing = framing;
    this.others = others;
    this.frame = new Float32Array(framing.length);
    this.filled = framing.length - framing.hop;
    net.reset();
  }

  /** @param {ArrayLike<number>} samples From -1 to 1. */
  hear(samples) {
    const { length, hop } = this.framing;
    this.heard += samples.length;
    for (let at = 0; at < samples.length; at++) {
      this.frame[this.filled++] = samples[at];
      if (this.filled < length) continue;
      this.call();
      this.frame.copyWithin(0, hop);
      this.filled -= hop;
    }
  }

  /** Silence completes the last call. */
  finish() {
    const { length, hop } = this.framing;
    if (this.filled > length - hop) {
      this.frame.fill(0, this.filled);
      this.call();
    }
  }

  call() {
    const { port, frame, net } = this;
    const sound = isWhole(port)
      ? frame.map((x) => Math.min(Math.max(Math.round(x * 32768), -32768), 32767))
      : frame;
    const sizes = Object.fromEntries(net.dims.map(({ name }) => [name, frame.length]));
    const outputs = runModel(net, { ...this.others, [port.name]: quantised(port, sound) }, sizes);
    const level = Float64Array.from(extremes(frame.subarray(-this.framing.hop)));
    const entries = [
      { title: "Sound", names: ENVELOPE, row: level },
      ...outputs.map((tensor) => ({ title: tensor.port.name, ...trackRow(tensor, this.framing.hop) })),
    ];
    entries.forEach(({ title, names, row }, n) => {
      this.tracks[n] ??= { title, names, rows: [] };
      this.tracks[n].rows.push(row);
    });
    this.calls++;
  }

  /** The times of the calls that are kept. */
  span() {
    const step = this.framing.hop / this.framing.rate;
    return { from: (this.calls - (this.tracks[0]?.rows.length ?? 0)) * step, to: this.calls * step, step };
  }

  /** @param {number} seconds */
  callsIn(seconds) {
    return Math.max(Math.floor(seconds / this.span().step), 1);
  }

  forgetOldCalls() {
    for (const { rows } of this.tracks) rows.splice(0, rows.length - this.callsIn(KEPT_SECONDS));
  }

  /** @param {number} [seconds] The plot is that long, and leaves out older calls. */
  show(seconds) {
    const [span, most] = [this.span(), this.callsIn(seconds ?? Infinity)];
    const tracks = this.tracks.map((track) => ({ ...track, rows: track.rows.slice(-most) }));
    span.from = Math.max(span.from, span.to - most * span.step);
    span.to = Math.max(span.to, span.from + (seconds ?? 0));
    // The plots measure themselves as they are added, and the page must not scroll meanwhile.
    const results = byId("results");
    results.style.minHeight = `${results.offsetHeight}px`;
    results.replaceChildren();
    for (const track of [...tracks.slice(1), ...tracks.slice(0, 1)]) addPlot(results, track, span);
    results.style.minHeight = "";
  }

  /** A row for each call, from the time at which its new samples begin. */
  csv() {
    const [outputs, { from, step }] = [this.tracks.slice(1), this.span()];
    const headings = outputs.flatMap(({ title, names }) =>
      // A spreadsheet would run a heading that begins like a formula.
      names.map((name) => `"${`output ${title}: ${name}`.replaceAll('"', '""')}"`),
    );
    const lines = (this.tracks[0]?.rows ?? []).map((_, call) =>
      [(from + call * step).toFixed(4), ...outputs.flatMap(({ rows }) => [...rows[call]])].join(),
    );
    return `${[["seconds", ...headings].join(), ...lines].join("\n")}\n`;
  }
}
