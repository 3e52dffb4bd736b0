// For a model that takes a picture, from a file or the camera.

import { detectionsView } from "./boxes.js";
import { addButton, byId, complain, element, guarded, pause, Question, say } from "./dom.js";
import { fieldFor, readFields } from "./fields.js";
import { gridOf, maskView } from "./masks.js";
import { pictureReader } from "./pixels.js";
import { dimUnseen, showPicture } from "./scene.js";
import { whenRestated } from "./settings.js";
import { offerDevice, offerFile } from "./sources.js";
import { addressOf, folder, start } from "./start.js";
import { givenInputs, runModel } from "./tensors.js";
import { valuesView } from "./values.js";

/**
 * Of several masks the first is drawn, since they would hide each other.
 * @param {import("../loader.js").Network} net @param {import("./tensors.js").Tensor[]} outputs
 * @param {import("./scene.js").Scene} scene
 */
function pictureViews({ detections }, outputs, scene) {
  const others = outputs.filter(
    ({ port }) =>
      !detections || (port.name !== detections.count && !Object.hasOwn(detections.axes, port.name)),
  );
  const mask = others.find((tensor) => gridOf(tensor, scene));
  const views = others.map((tensor) => {
    const grid = tensor === mask && gridOf(tensor, scene);
    return grid ? maskView(tensor, grid, scene) : valuesView(tensor);
  });
  return detections ? [detectionsView(detections, outputs, scene), ...views] : views;
}

start(async (net) => {
  /** @type {typeof import("../image.js")} */
  const helper = await import(addressOf(".image.js"));
  const [port] = net.inputs.filter(({ name }) => name === folder.input);
  const fields = givenInputs(net)
    .filter((other) => other !== port)
    .map((other) => fieldFor(other, false));
  byId("questions").append(...fields.map(({ group }) => group));
  /** The file is kept, as the helper decodes it more faithfully. @type {{ picture: ImageBitmap, file?: File } | null} */
  let shown = null;
  let latest = 0;
  let facingMode = "environment";

  async function run() {
    const turn = ++latest;
    if (!shown) return;
    const { picture, file } = shown;
    try {
      const [read, typed] = [pictureReader(port), readFields(fields)];
      const { inputs, sizes, region } = await read(helper, net, file ?? picture);
      if (turn !== latest) return;
      if (!camera.isOn()) net.reset();
      const began = performance.now();
      const outputs = runModel(net, { ...typed.inputs, ...inputs }, sizes);
      const time = performance.now() - began;
      const [height, width] = port.shape
        .slice(port.image?.axes === "hwc" ? -3 : -2)
        .map((size) => (typeof size === "string" ? sizes[size] : Number(size)));
      const scene = { ...showPicture(picture), region, width, height };
      const dimmed = dimUnseen(scene, picture) ? " It does not see the dimmed part." : "";
      byId("results").replaceChildren(...pictureViews(net, outputs, scene));
      const source = camera.isOn()
        ? "The camera is on."
        : `The model took ${time.toFixed(time < 10 ? 1 : 0)} ms.`;
      say(`${source}${dimmed} ${typed.caution}`.trim(), typed.caution ? "warning" : "");
    } catch (error) {
      if (turn !== latest) return;
      showPicture(picture);
      if (!(error instanceof Question)) throw error;
      complain(error);
    }
  }

  /** @param {ImageBitmap} picture @param {File} [file] */
  function take(picture, file) {
    shown?.picture.close();
    shown = { picture, file };
    return run();
  }

  /** @param {MediaStream} stream @param {AbortSignal} signal */
  async function watch(stream, signal) {
    const video = element("video", { srcObject: stream, muted: true, playsInline: true });
    await video.play();
    const devices = await navigator.mediaDevices.enumerateDevices();
    flip.hidden = devices.filter(({ kind }) => kind === "videoinput").length < 2;
    net.reset();
    while (!signal.aborted) {
      const began = performance.now();
      const frame = await createImageBitmap(video);
      if (!signal.aborted) await take(frame);
      // A slow model must leave the page some time to answer the visitor.
      await pause(Math.max((performance.now() - began) / 4, 20));
      await new Promise(requestAnimationFrame);
    }
    flip.hidden = !camera.isOn();
    if (!camera.isOn() && shown && !shown.file) await run();
  }

  offerFile("picture", "image/*", async (file) => {
    camera.turnOff();
    shown = null;
    latest++;
    const picture = await createImageBitmap(file).catch(() => {
      throw new Error(`This browser cannot read ${file.name} as a picture.`);
    });
    await take(picture, file);
  });
  const camera = offerDevice("camera", () => ({ video: { facingMode } }), watch);
  const flip = addButton("Switch camera", () => {
    facingMode = facingMode === "user" ? "environment" : "user";
    return camera.turnOn();
  });
  flip.hidden = true;

  function refresh() {
    if (shown) return run();
    say("");
    pictureReader(port);
  }

  byId("questions").oninput = guarded(() => fields.length && refresh());
  whenRestated(refresh);
  refresh();
});
