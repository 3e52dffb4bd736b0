// Turns a picture into a network's input as qship's gate did, with the arithmetic of Pillow 13.

/** @typedef {import("./image.js").Pixels} Pixels @typedef {import("./image.js").Region} Region */
/** @typedef {import("./image.js").SharpPixels} SharpPixels */
/** @typedef {import("./loader.js").Port} Port @typedef {import("./loader.js").Dimension} Dimension */
/** @typedef {{ data: Uint8Array | Uint8ClampedArray, width: number, height: number, channels: number }} Raster */

/** The typed array of each integer dtype, and its least and greatest value. @type {Record<string, any[]>} */
const INTEGERS = {
  int8: [Int8Array, -128, 127],
  uint8: [Uint8Array, 0, 255],
  int16: [Int16Array, -32768, 32767],
};
const WEIGHT_BITS = 22;
const LARGEST_CANVAS = 4096 * 4096; // Phones draw nothing on a larger one.
const MARGIN = 114; // The grey with which YOLO pads its pictures.

/**
 * Also gives the picture's own size, which differs where it is too large for a canvas.
 * @param {ImageBitmapSource | Pixels | SharpPixels} image @returns {Promise<[Raster, number, number]>}
 */
async function decoded(image) {
  const given = /** @type {Pixels & Partial<SharpPixels>} */ (image ?? {});
  const { data } = given;
  if (data) {
    const { width, height } = given.info ?? given;
    if (!width || !height) throw new TypeError("The data needs its width and height beside it.");
    const channels = data.length / (width * height);
    if (!ArrayBuffer.isView(data) || data.BYTES_PER_ELEMENT !== 1 || ![1, 3, 4].includes(channels)) {
      throw new RangeError(`The data must be 1, 3 or 4 bytes for each of ${width}x${height} pixels.`);
    }
    return [{ data, width, height, channels }, width, height];
  }
  if (!globalThis.createImageBitmap) {
    throw new TypeError(
      "Node.js decodes no pictures. Give { data, width, height } or sharp's { data, info }.",
    );
  }
  await /** @type {HTMLImageElement} */ (image)?.decode?.();
  // The gate ignores colour profiles, as most training code does.
  const bitmap = await createImageBitmap(/** @type {ImageBitmapSource} */ (image), {
    colorSpaceConversion: "none",
  });
  const own = /** @type {const} */ ([bitmap.width, bitmap.height]);
  const scale = Math.min(1, Math.sqrt(LARGEST_CANVAS / (own[0] * own[1])));
  const [across, down] = own.map((side) => Math.floor(side * scale));
  const canvas = new OffscreenCanvas(across, down);
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (
    canvas.getContext("2d", { willReadFrequently: true })
  );
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, across, down);
  bitmap.close();
  const drawn = context.getImageData(0, 0, across, down).data;
  return [{ data: drawn, width: across, height: down, channels: 4 }, ...own];
}

/** Rounds a product of two bytes to one. @param {number} product */
function over255(product) {
  return (product + 128 + ((product + 128) >> 8)) >> 8;
}

/** Without an alpha channel, the picture is laid on white. @param {Raster} picture @param {number} channels */
function withChannels(picture, channels) {
  const { data: from, channels: step } = picture;
  if (step === channels) return picture;
  const data = new Uint8Array(picture.width * picture.height * channels).fill(255);
  const next = step > 1 ? 1 : 0;
  for (let at = 0, to = 0; at < from.length; at += step, to += channels) {
    const alpha = step === 4 ? from[at + 3] : 255;
    const ground = 255 * (255 - alpha);
    let red = from[at];
    let green = from[at + next];
    let blue = from[at + 2 * next];
    if (ground) {
      red = over255(red * alpha + ground);
      green = over255(green * alpha + ground);
      blue = over255(blue * alpha + ground);
    }
    if (channels === 1) {
      data[to] = (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16;
    } else {
      data[to] = red;
      data[to + 1] = green;
      data[to + 2] = blue;
    }
  }
  return { ...picture, data, channels };
}

/**
 * Gives the first pixel under the filter, and each one's weight.
 * @param {number} centre @param {number} reach @param {number} side
 */
function filterAt(centre, reach, side) {
  const first = Math.max(Math.trunc(centre - reach + 0.5), 0);
  const length = Math.min(Math.trunc(centre + reach + 0.5), side) - first;
  const shares = Array.from({ length }, (_, n) =>
    Math.max(1 - Math.abs((first + n - centre + 0.5) / reach), 0),
  );
  const total = shares.reduce((a, b) => a + b);
  return { first, weights: Int32Array.from(shares, (share) => 0.5 + (share / total) * 2 ** WEIGHT_BITS) };
}

/**
 * Resizes what lies in the box, along one axis.
 * @param {Raster} picture @param {Region} box @param {"width" | "height"} axis @param {number} size
 * @returns {Raster}
 */
function resizedAlong(picture, box, axis, size) {
  const { data: from, width, height, channels, [axis]: side } = picture;
  const lines = axis === "width" ? height : 1;
  const stride = axis === "width" ? channels : width * channels;
  const offset = axis === "width" ? box.x : box.y;
  const start = Math.fround(offset);
  const scale = Math.fround(Math.fround(offset + box[axis]) - start) / size;
  const filters = Array.from({ length: size }, (_, n) =>
    filterAt(start + (n + 0.5) * scale, Math.max(scale, 1), side),
  );
  const data = new Uint8Array(lines * size * stride);
  for (let line = 0, to = 0; line < lines; line++) {
    for (const { first, weights } of filters) {
      for (let within = 0; within < stride; within++) {
        let sum = 1 << (WEIGHT_BITS - 1);
        let at = (line * side + first) * stride + within;
        for (let n = 0; n < weights.length; n++, at += stride)
          sum = (sum + Math.imul(from[at], weights[n])) | 0;
        data[to++] = sum >> WEIGHT_BITS;
      }
    }
  }
  return { ...picture, data, [axis]: size };
}

/** @param {Raster} picture @param {(colour: number, alpha: number) => number} change @returns {Raster} */
function withColours(picture, change) {
  const { data } = picture;
  const changed = (/** @type {number} */ value, /** @type {number} */ at) =>
    at % 4 === 3 ? value : change(value, data[at | 3]);
  return { ...picture, data: new Uint8ClampedArray(data).map(changed) };
}

/** @param {Raster} picture @param {Region} box @param {number} width @param {number} height */
function resized(picture, box, width, height) {
  if (picture.width === width && picture.height === height) return picture;
  // The colour of a transparent pixel must not bleed into its neighbours.
  const hasAlpha = picture.channels === 4;
  const source = hasAlpha ? withColours(picture, (colour, alpha) => over255(colour * alpha)) : picture;
  // Each pass rounds, so their order counts.
  const isHeightFirst = picture.height - height > Math.max(2 * (picture.width - width), 0);
  const result = isHeightFirst
    ? resizedAlong(resizedAlong(source, box, "height", height), box, "width", width)
    : resizedAlong(resizedAlong(source, box, "width", width), box, "height", height);
  if (!hasAlpha) return result;
  return withColours(result, (colour, alpha) => (alpha ? Math.floor((255 * colour) / alpha) : colour));
}

/**
 * Gives the picture at that size, and the region of it that is shown.
 * @param {Raster} picture @param {number} width @param {number} height @param {string} fit
 * @returns {[Raster, Region]}
 */
function fitted(picture, width, height, fit) {
  const whole = { x: 0, y: 0, width: picture.width, height: picture.height };
  if (fit === "stretch") return [resized(picture, whole, width, height), whole];
  if (fit === "cover") {
    const across = Math.min(whole.width, (width / height) * whole.height);
    const down = Math.min(whole.height, whole.width / (width / height));
    const box = { x: (whole.width - across) / 2, y: (whole.height - down) / 2, width: across, height: down };
    return [resized(picture, box, width, height), box];
  }
  if (fit !== "contain")
    throw new RangeError(`The fit is "cover", "contain" or "stretch", and not "${fit}".`);
  const scale = Math.min(width / whole.width, height / whole.height);
  const [across, down] = [whole.width, whole.height].map((side) => Math.max(Math.round(side * scale), 1));
  const [left, top] = [(width - across) >> 1, (height - down) >> 1];
  const { data: inner, channels } = resized(picture, whole, across, down);
  const data = new Uint8Array(width * height * channels).fill(MARGIN);
  for (let row = 0; row < down; row++) {
    const line = inner.subarray(row * across * channels, (row + 1) * across * channels);
    data.set(line, ((top + row) * width + left) * channels);
  }
  const [wide, tall] = [whole.width / across, whole.height / down];
  const region = { x: -left * wide, y: -top * tall, width: width * wide, height: height * tall };
  return [{ data, width, height, channels }, region];
}

/** @param {Dimension} dimension @param {number} wanted */
function nearest({ min, max, step = 1, sizes }, wanted) {
  if (sizes) return sizes.reduce((a, b) => (Math.abs(b - wanted) < Math.abs(a - wanted) ? b : a));
  return Math.min(Math.max(min + step * Math.ceil((wanted - min) / step - 0.5), min), max);
}

/**
 * Where the height or the width is a dimension, a picture keeps as much of its own as is allowed.
 * @param {Dimension[]} dims @param {(number | string)[]} sides @param {number[]} own
 */
function sizesFor(dims, sides, own) {
  const found = sides.map((side) => dims.find(({ name }) => name === side));
  const limits = found.map((dimension, n) => (dimension?.max ?? Number(sides[n])) / own[n]);
  const scale = limits[found.indexOf(undefined)] ?? Math.min(1, ...limits);
  return Object.fromEntries(found.flatMap((x, n) => (x ? [[x.name, nearest(x, scale * own[n])]] : [])));
}

/** What each of a channel's 256 levels is stored as. @param {Port} port @param {number} mean @param {number} std */
function levels({ dtype, scale = 1, zeroPoint = 0 }, mean, std) {
  const { fround } = Math;
  const real = Float32Array.from({ length: 256 }, (_, pixel) => fround(pixel - fround(mean)) / fround(std));
  if (dtype === "float32") return real;
  const [Type, least, greatest] = INTEGERS[dtype];
  return Type.from(real, (/** @type {number} */ value) => {
    const steps = fround(value / fround(scale));
    const rounded = Math.abs(steps % 1) === 0.5 ? 2 * Math.round(steps / 2) : Math.round(steps);
    return Math.min(Math.max(rounded + zeroPoint, least), greatest);
  });
}

/** @type {typeof import("./image.js").imageInputs} */
export async function imageInputs(net, image, { input, fit = "cover", mean, std } = {}) {
  const port = net.inputs.find(({ name, image }) => image && name === (input ?? name));
  if (!port?.image) throw new RangeError(`No input ${input ? `"${input}" ` : ""}takes a picture.`);
  const isPlanar = port.image.axes === "chw";
  const last = /** @type {any[]} */ (port.shape.slice(-3));
  if (port.shape.length === 3) last[0] = 1; // Without a channel axis, it is grey and this is the batch.
  const [channels, ...sides] = isPlanar ? last : [last[2], last[0], last[1]];
  const [means, stds] = [mean ?? port.image.mean, std ?? port.image.std];
  if (!means || !stds) {
    throw new Error(
      `The model does not record how pixels become "${port.name}". Give the options mean and std, ` +
        "or export it with a folder of pictures as --inputs, or with --pixel-mean and --pixel-std.",
    );
  }
  if (![means, stds].every(({ length }) => length === 1 || length === channels)) {
    throw new RangeError(
      `mean and std are arrays of one number, or of one for each of ${channels} channels.`,
    );
  }

  const [picture, ownWidth, ownHeight] = await decoded(image);
  const sizes = sizesFor(net.dims, sides, [ownHeight, ownWidth]);
  if (typeof port.shape[0] === "string") sizes[port.shape[0]] ??= 1;
  const [height, width] = sides.map((side) => (typeof side === "string" ? sizes[side] : side));
  const [{ data }, shown] = fitted(withChannels(picture, channels), width, height, fit);

  const values = new (INTEGERS[port.dtype]?.[0] ?? Float32Array)(data.length);
  const area = width * height;
  for (let channel = 0; channel < channels; channel++) {
    const table = levels(port, means[channel] ?? means[0], stds[channel] ?? stds[0]);
    for (let pixel = 0; pixel < area; pixel++) {
      const at = pixel * channels + channel;
      values[isPlanar ? channel * area + pixel : at] = table[data[at]];
    }
  }
  const [wide, tall] = [ownWidth / picture.width, ownHeight / picture.height];
  const region = {
    x: shown.x * wide,
    y: shown.y * tall,
    width: shown.width * wide,
    height: shown.height * tall,
  };
  return { inputs: /** @type {any} */ ({ [port.name]: values }), sizes, region };
}
