// Lays an output that has a value for each place of the picture over that picture.

import { block, colourOf, element, figure, keyed, note, penOf, percent, rounded, table } from "./dom.js";
import { stated } from "./settings.js";
import { bestPlaces, extremes, isWhole, labelOf } from "./tensors.js";
import { addsUpToOne } from "./values.js";

/** @typedef {import("./tensors.js").Tensor} Tensor */
/** @typedef {import("./scene.js").Scene} Scene */
/**
 * @typedef {object} Grid
 * @property {number} channels @property {number} height @property {number} width
 * @property {(place: number, channel: number) => number} at
 */
/** What to paint at each place as red, green, blue and opacity, and what that means.
 * @typedef {{ paint: (place: number) => number[], legend: Node[] }} Layer */

const MOST_CLASSES = 256;
const COARSEST = 8; // An unlabelled output with fewer places along a side is taken for features.
const OPACITY = 150;

/**
 * Finds two axes that are the input's height and width, at some scale.
 * @param {Tensor} tensor @param {Scene} scene @returns {Grid | undefined}
 */
export function gridOf({ port, shape, values }, scene) {
  if (shape.length < 3 || shape.length > 4 || shape[0] !== 1) return;
  const [a, b, c] = shape.slice(-3);
  const readings = [
    { channels: a, height: b, width: c, isInterleaved: false },
    { channels: c, height: a, width: b, isInterleaved: true },
  ].filter(({ channels, height, width, isInterleaved }) => {
    if (port.channelsLast && !isInterleaved) return false;
    if (port.labels && port.labels.length !== channels && !isWhole(port)) return false;
    const zoom = width / scene.width;
    const isFine = Math.min(height, width) > 1 && (port.labels || channels === 1 || zoom >= 1 / COARSEST);
    return isFine && channels <= MOST_CLASSES && Math.abs(height - zoom * scene.height) <= 1;
  });
  const [reading] = readings.sort((x, y) => x.channels - y.channels);
  if (!reading) return;
  const { channels, height, width, isInterleaved } = reading;
  const [stride, gap] = isInterleaved ? [channels, 1] : [1, height * width];
  return { channels, height, width, at: (place, channel) => values[place * stride + channel * gap] };
}

/** @param {number} index */
function redGreenBlue(index) {
  return [1, 3, 5].map((at) => Number.parseInt(colourOf(index).slice(at, at + 2), 16));
}

/** @param {Tensor} tensor @param {Grid} grid @returns {Layer} */
function classLayer({ port }, { channels, height, width, at }) {
  const areas = new Float64Array(MOST_CLASSES);
  const classes = Uint8Array.from({ length: height * width }, (_, place) => {
    let best = 0;
    for (let channel = 1; channel < channels; channel++)
      if (at(place, channel) > at(place, best)) best = channel;
    return channels === 1 ? at(place, 0) : best;
  });
  for (const found of classes) areas[found]++;
  const colours = Array.from(areas, (_, index) => [...redGreenBlue(index), OPACITY]);
  const rows = bestPlaces(areas, 8)
    .filter((index) => areas[index])
    .map((index) => [keyed(labelOf(port, index), colourOf(index)), percent(areas[index] / classes.length)]);
  const meaning = channels > 1 ? [note("Each place has the colour of its greatest channel.")] : [];
  return { paint: (place) => colours[classes[place]], legend: [table(["Class", "Area"], rows), ...meaning] };
}

/** @param {Tensor} tensor @param {Grid} grid @param {number} channel @returns {Layer} */
function heatLayer({ port }, { height, width, at }, channel) {
  const plane = Float64Array.from({ length: height * width }, (_, place) => at(place, channel));
  const [least, greatest] = extremes(plane);
  const isShare = least >= 0 && greatest <= 1;
  const [low, high] = isShare ? [0, 1] : [least, greatest];
  const [red, green, blue] = redGreenBlue(3);
  const rows = [
    ["Least", figure(least)],
    ["Greatest", figure(greatest)],
  ];
  if (isShare) rows.push(["Area over 0.5", percent(plane.filter((x) => x > 0.5).length / plane.length)]);
  const meaning = note(`The colour runs from clear at ${rounded(low)} to full at ${rounded(high)}.`);
  return {
    paint: (place) => [red, green, blue, (1.2 * OPACITY * (plane[place] - low)) / (high - low)],
    legend: [table([port.labels?.[channel] || "Map", "Value"], rows), meaning],
  };
}

/** @param {Tensor} tensor @param {Grid} grid @returns {Layer} */
function pictureLayer({ values }, { channels, at }) {
  const [low, high] = extremes(values);
  /** @type {(place: number, channel: number) => number} */
  const level = (place, channel) => (255 * (at(place, channel % channels) - low)) / (high - low);
  return {
    paint: (place) => [level(place, 0), level(place, 1), level(place, 2), 255],
    legend: [note(`Black is ${rounded(low)}, and white is ${rounded(high)}.`)],
  };
}

/** Three channels may as well be colours as classes, unless they are named or add up to one.
 * @param {Tensor} tensor @param {Grid} grid */
function usualForm({ port, values }, { channels, at }) {
  if (channels === 1) {
    const [least, greatest] = extremes(values);
    return isWhole(port) && least >= 0 && greatest < MOST_CLASSES ? "classes" : "0";
  }
  const first = Float64Array.from({ length: channels }, (_, channel) => at(0, channel));
  return channels !== 3 || port.labels || addsUpToOne(first, port.scale) ? "classes" : undefined;
}

/** @param {Tensor} tensor @param {Grid} grid @param {Scene} scene */
export function maskView(tensor, grid, { pen, region }) {
  const { port } = tensor;
  const { channels, height, width } = grid;
  const usual = usualForm(tensor, grid);
  const maps = Array.from({ length: channels }, (_, n) =>
    channels > 1 ? `A map of ${labelOf(port, n)}` : "A map",
  );
  const form = stated("mask", {
    label: `Show ${port.name} as`,
    usual,
    help: usual ? "" : "The file does not record whether its three channels are classes or colours.",
    options: {
      ...Object.fromEntries(maps.entries()),
      ...((channels > 1 || usual === "classes") && { classes: "Classes" }),
      ...([1, 3].includes(channels) && { picture: "A picture" }),
    },
  });
  if (!form) return block(port.name, note("Choose how to show it."));
  const makeLayer = { classes: classLayer, picture: pictureLayer }[form] ?? heatLayer;
  const { paint, legend } = makeLayer(tensor, grid, Number(form));
  const pixels = new ImageData(width, height);
  for (let place = 0; place < width * height; place++) pixels.data.set(paint(place), 4 * place);
  const layer = element("canvas", { width, height });
  penOf(layer).putImageData(pixels, 0, 0);
  pen.drawImage(layer, region.x, region.y, region.width, region.height);
  return block(port.name, ...legend);
}
