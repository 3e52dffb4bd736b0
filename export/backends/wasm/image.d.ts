import type { ImageNames, Inputs, Network, Sizes } from "./loader.js";

/** Rows of grey, RGB or RGBA bytes, as in an ImageData. */
export interface Pixels {
  data: Uint8Array | Uint8ClampedArray;
  width: number;
  height: number;
}

/** What sharp's `raw().toBuffer({ resolveWithObject: true })` gives. */
export interface SharpPixels {
  data: Pixels["data"];
  info: { width: number; height: number };
}

export interface Region {
  x: number;
  y: number;
  width: number;
  height: number;
}

export interface ImageOptions<Name> {
  /** By default, the first input that a picture fits. */
  input?: Name;
  /** "cover" cuts out the middle, as the gate did. "contain" shows all of the picture, between grey margins. */
  fit?: "cover" | "contain" | "stretch";
  /** real = (pixel - mean) / std, for pixels of 0 to 255. By default, what the model records. */
  mean?: readonly number[];
  std?: readonly number[];
}

export interface ImageInputs<Name extends keyof Inputs> {
  /** `run` takes these two. */
  inputs: Pick<Inputs, Name>;
  sizes: Sizes;
  /** The part of the picture that the input shows, in the picture's pixels. It maps boxes and masks back. */
  region: Region;
}

/** A browser also takes a file, an image, a video or a canvas. Without its types, as in Node.js, this is never. */
type Decodable = typeof globalThis extends { createImageBitmap(image: infer Source, ...rest: never[]): unknown }
  ? Source
  : never;

/** Resizes, crops, normalises and quantises a picture as qship's gate did. */
export function imageInputs<Name extends ImageNames[number] = ImageNames[0]>(
  net: Pick<Network, "inputs" | "dims">,
  image: Pixels | SharpPixels | Decodable,
  options?: ImageOptions<Name>,
): Promise<ImageInputs<Name>>;
