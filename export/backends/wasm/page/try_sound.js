// For a model that takes a waveform, from a file or the microphone.

import { addButton, byId, element, guarded, pause, say } from "./dom.js";
import { fieldFor, readFields } from "./fields.js";
import { listen, UNPROCESSED } from "./microphone.js";
import { stated, whenRestated, wholeNumber } from "./settings.js";
import { offerDevice, offerFile } from "./sources.js";
import { folder, start } from "./start.js";
import { SoundStream } from "./stream.js";
import { countOf, givenInputs } from "./tensors.js";

const LIVE_SECONDS = 10;
const RATE = {
  label: "Sample rate in Hz",
  help: "The file does not record this, or that the input is sound. Speech is often at 16000. A wrong rate gives wrong results.",
};

/** The least allowed size that holds `wanted`. @param {import("../loader.js").Dimension} dim @param {number} wanted */
function sizeToHold({ min, max, step = 1, sizes }, wanted) {
  if (sizes) return sizes.find((size) => size >= wanted) ?? max;
  return Math.min(min + step * Math.ceil(Math.max(wanted - min, 0) / step), max);
}

/**
 * Where the length may vary, a call takes a whole recording if it can, or else a second.
 * @param {import("../loader.js").Network} net @param {import("../loader.js").Port} port
 * @param {number} [recorded] The number of samples in the recording.
 * @returns {import("./stream.js").Framing}
 */
function framingOf({ dims: [dim], states }, port, recorded) {
  const rate = port.sampleRate ?? wholeNumber(stated("rate", RATE), RATE.label, 8000, 96000);
  if (dim) {
    const length = sizeToHold(dim, states.length ? rate / 10 : (recorded ?? rate));
    return { rate, length, hop: length };
  }
  const [length, label] = [countOf(port.shape.map(Number)), "New samples in each call"];
  const help = `The file does not record whether calls overlap. With fewer than ${length}, each call begins with the end of the one before. Silero VAD takes 512 new ones in 576.`;
  return {
    rate,
    length,
    hop: wholeNumber(stated("hop", { label, usual: String(length), help }), label, 1, length),
  };
}

/** The browser resamples it, and its channels are averaged. @param {File} file @param {number} rate */
async function decodedSound(file, rate) {
  const sound = await new OfflineAudioContext(1, 1, rate)
    .decodeAudioData(await file.arrayBuffer())
    .catch(() => {
      throw new Error(`This browser cannot read ${file.name} as sound.`);
    });
  const channels = Array.from({ length: sound.numberOfChannels }, (_, n) => sound.getChannelData(n));
  return channels[0].map((_, at) => channels.reduce((sum, each) => sum + each[at], 0) / channels.length);
}

start((net) => {
  const [port] = net.inputs.filter(({ name }) => name === folder.input);
  const fields = givenInputs(net)
    .filter((other) => other !== port)
    .map((other) => fieldFor(other, false));
  byId("questions").append(...fields.map(({ group }) => group));
  byId("work").className = "stacked";
  const player = element("audio", { controls: true, ariaLabel: "Your recording" });
  /** @type {File | null} */
  let recording = null;
  /** Work on an earlier one ends, since all share the model's state. @type {SoundStream | null} */
  let current = null;

  /** @param {number} [recorded] */
  function begin(recorded) {
    current = null;
    save.hidden = true;
    byId("results").replaceChildren();
    const framing = framingOf(net, port, recorded);
    const { inputs, caution } = readFields(fields);
    say(caution, caution ? "warning" : "");
    current = new SoundStream(net, port, framing, inputs);
    return current;
  }

  /** @param {SoundStream} stream */
  function conclude(stream) {
    const { calls, heard, framing } = stream;
    const { caution } = readFields(fields);
    const done = `The model heard ${(heard / framing.rate).toFixed(1)} s at ${framing.rate} Hz, in ${calls} ${calls === 1 ? "call" : "calls"}.`;
    const { from, to } = stream.span();
    const kept = from ? ` The CSV holds the last ${(to - from).toFixed(0)} s.` : "";
    say(`${done}${kept} ${caution}`.trim(), caution ? "warning" : "");
    save.hidden = !calls;
  }

  /** @param {File} file */
  async function hearFile(file) {
    const waiting = begin();
    const sound = await decodedSound(file, waiting.framing.rate);
    if (waiting !== current) return;
    const stream = begin(sound.length);
    const { hop } = stream.framing;
    say(`Listening to ${file.name}…`);
    let rested = performance.now();
    for (let at = 0; at < sound.length && stream === current; at += hop) {
      stream.hear(sound.subarray(at, at + hop));
      if (performance.now() - rested < 100) continue;
      await pause();
      rested = performance.now();
    }
    if (stream !== current) return;
    stream.finish();
    stream.show();
    conclude(stream);
  }

  /** @param {MediaStream} device @param {AbortSignal} signal */
  async function hearMicrophone(device, signal) {
    const stream = begin();
    const { rate, length } = stream.framing;
    recording = null;
    byId("stage").replaceChildren();
    /** @type {ArrayLike<number>[]} */
    const pieces = [];
    const stop = await listen(device, rate, (piece) => pieces.push(piece));
    say("The microphone is on.");
    try {
      while (!signal.aborted && stream === current) {
        const waiting = pieces.reduce((sum, piece) => sum + piece.length, 0);
        if (waiting > length + LIVE_SECONDS * rate) {
          throw new Error(
            "On this device the model is too slow to keep up with the microphone. A file works.",
          );
        }
        for (const piece of pieces.splice(0)) stream.hear(piece);
        stream.forgetOldCalls();
        stream.show(LIVE_SECONDS);
        await pause(80);
      }
    } finally {
      await stop();
    }
    if (stream === current) conclude(stream);
  }

  offerFile("recording", "audio/*,.wav", (file) => {
    microphone.turnOff();
    recording = file;
    URL.revokeObjectURL(player.src);
    player.src = URL.createObjectURL(file);
    byId("stage").replaceChildren(player);
    return hearFile(file);
  });
  const microphone = offerDevice("microphone", () => UNPROCESSED, hearMicrophone);
  const save = addButton("Save as CSV", () => {
    const href = URL.createObjectURL(new Blob([current?.csv() ?? ""], { type: "text/csv" }));
    element("a", { href, download: `${folder.name}.csv` }).click();
    URL.revokeObjectURL(href);
  });

  function refresh() {
    if (microphone.isOn()) return microphone.turnOn();
    return recording ? hearFile(recording) : begin();
  }

  for (const { group } of fields) group.onchange = guarded(refresh);
  whenRestated(refresh);
  refresh();
});
