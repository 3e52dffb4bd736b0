// How a picture becomes the model's input: as the file records it, or as the visitor states it.

import { Question, rounded } from "./dom.js";
import { stated, withdraw } from "./settings.js";

/** @typedef {import("../loader.js").Port} Port */
/** @typedef {{ mean: number[], std: number[] }} Normalisation */

/** @type {Record<string, Normalisation>} */
const USUAL = {
  unit: { mean: [0], std: [255] },
  signed: { mean: [127.5], std: [127.5] },
  imagenet: { mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375] },
  bytes: { mean: [0], std: [1] },
};

/** @param {Port} port */
function channelsOf({ image, shape }) {
  return shape.length === 3 ? 1 : Number(shape.at(image?.axes === "hwc" ? -1 : -3));
}

/** @param {number} channels @returns {Normalisation} */
function typedNormalisation(channels) {
  const help = "For pixels of 0 to 255: one number, or one for each channel.";
  const [mean, std] = [
    stated("mean", { label: "Mean", help }),
    stated("std", { label: "Deviation", help }),
  ].map((text) => (text.match(/[^\s,]+/g) ?? []).map(Number));
  const fits = [mean, std].every((x) => [1, channels].includes(x.length) && x.every(Number.isFinite));
  if (!fits || std.some((x) => x <= 0)) throw new Question("State a mean, and a deviation above 0.");
  return { mean, std };
}

/** @param {Port} port @returns {Normalisation} */
function normalisationOf(port) {
  const { mean, std } = port.image ?? {};
  const channels = channelsOf(port);
  const formula = `(pixel − ${mean?.map(rounded).join(", ")}) / ${std?.map(rounded).join(", ")}`;
  const choice = stated("pixels", {
    label: "The model takes pixels",
    usual: mean && "recorded",
    help: mean
      ? `The file records ${formula}.`
      : "The file does not record this, or that the input is a picture. A wrong choice gives wrong results.",
    options: {
      ...(mean && { recorded: "As the file records" }),
      unit: "From 0 to 1",
      signed: "From −1 to 1",
      ...(channels === 3 && { imagenet: "By ImageNet's mean and deviation" }),
      bytes: "From 0 to 255",
      other: "By another mean and deviation",
    },
  });
  if (choice === "other") return typedNormalisation(channels);
  withdraw("mean");
  withdraw("std");
  if (!choice) throw new Question("Choose how the model takes pixels, and the results will show.");
  return mean && std && choice === "recorded" ? { mean, std } : USUAL[choice];
}

/** Reads the settings, and gives a function from a picture to the inputs. @param {Port} port */
export function pictureReader(port) {
  const fit = stated("fit", {
    label: "A picture of another shape is",
    usual: "cover",
    options: { cover: "Cut to its middle", stretch: "Stretched", contain: "Padded" },
  });
  const order = {
    label: "Order of the colours",
    usual: "rgb",
    options: { rgb: "RGB", bgr: "BGR, as in OpenCV" },
  };
  const isReversed = channelsOf(port) === 3 && stated("order", order) === "bgr";
  const { mean, std } = normalisationOf(port);
  const options = {
    input: port.name,
    fit: /** @type {"cover" | "stretch" | "contain"} */ (fit),
    mean: isReversed ? mean.toReversed() : mean,
    std: isReversed ? std.toReversed() : std,
  };
  /**
   * @param {typeof import("../image.js")} helper @param {import("../loader.js").Network} net
   * @param {Blob | ImageBitmap} source
   */
  return async (helper, net, source) => {
    const read = await helper.imageInputs(net, source, options);
    if (isReversed) swapRedAndBlue(read.inputs[port.name], port.image?.axes === "hwc");
    return read;
  };
}

/** @param {any} values @param {boolean} isInterleaved */
function swapRedAndBlue(values, isInterleaved) {
  const area = values.length / 3;
  const [stride, gap] = isInterleaved ? [3, 2] : [1, 2 * area];
  for (let red = 0; red < area * stride; red += stride) {
    [values[red], values[red + gap]] = [values[red + gap], values[red]];
  }
}
