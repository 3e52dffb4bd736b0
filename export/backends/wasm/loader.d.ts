export type Values = Float32Array | Int8Array | Uint8Array | Int16Array | Int32Array | BigInt64Array;

/** Each array is row-major. A state may be left out, and is then carried over from the call before. */
export type Inputs = Record<string, Values | readonly number[]>;

export type Outputs = Record<string, Values>;

/** A size for each dimension. */
export type Sizes = Record<string, number>;

export type OutputShapes = Record<string, number[]>;

/** With dimensions, an entry may also be the name of one, or null for a size that follows from them. */
export type Shape = number[];

export interface Dimension {
  name: string;
  min: number;
  max: number;
  /** It has a step, or else a list of sizes. */
  step?: number;
  sizes?: number[];
}

export interface Port {
  name: string;
  shape: Shape;
  dtype: "float32" | "int8" | "uint8" | "bool" | "int16" | "int32" | "int64";
  /** Where there is one, real = (stored - zeroPoint) * scale. */
  scale?: number;
  zeroPoint?: number;
  labels?: string[];
  /** The model has (N, C, H, W), and this array (N, H, W, C). */
  channelsLast?: boolean;
  /** The least and the greatest real value among the samples on which the model was checked. */
  range?: [number, number];
  /** It takes sound with so many samples a second. */
  sampleRate?: number;
  /** A picture fits it. Where they are known, real = (pixel - mean) / std, for pixels of 0 to 255. */
  image?: { axes: "chw" | "hwc"; mean?: number[]; std?: number[] };
}

type PortWith<Key extends keyof Port> = Port & Required<Pick<Port, Key>>;

export type InputPorts = Port[];

export type OutputPorts = Port[];

/** The inputs that a picture fits. */
export type ImageNames = string[];

export interface Detections {
  /** These outputs have a row for each detection, along that axis. */
  axes: Record<string, number>;
  most: number;
  /** This output says how many rows are in use. */
  count: string;
  /** With it, the outputs are `boxes` as x1, y1, x2, y2, `scores` and `classes`. */
  head?: { layout: "v5" | "v8"; classes: number; score_threshold: number; iou_threshold: number };
}

export interface Network {
  inputs: InputPorts;
  outputs: OutputPorts;
  dims: Dimension[];
  /** At each call, such an input takes what that output gave at the call before. */
  states: { input: string; output: string }[];
  detections?: Detections;
  /** Whether it runs with relaxed SIMD. */
  relaxed: boolean;
  /**
   * Throws a RangeError if an input is missing, has the wrong length, or has a value that its dtype cannot hold,
   * or if a size is not allowed. A size may be left out where it is the only unknown one of an input.
   * The outputs are new arrays.
   */
  run(inputs: Inputs, sizes?: Sizes): Outputs;
  outputShapes(sizes?: Sizes): OutputShapes;
  /** Gives every state its first value again. */
  reset(): void;
}

export interface LoadOptions {
  /** The .wasm file, as an address, a path in Node.js, or its bytes. By default, the one beside this module. */
  wasm?: URL | string | ArrayBuffer | ArrayBufferView;
  /** The .tflite file, for a module that holds code alone. */
  weights?: URL | string | ArrayBuffer | ArrayBufferView;
  /** False gives the build whose results are the same on every processor. */
  relaxed?: boolean;
  /** For a profile, it is called with -1 before a run's first step, and with each step's number after it. */
  onStep?: (step: number) => void;
}

/** The typed array of each dtype. */
export const ARRAYS: Record<Port["dtype"], new (buffer: ArrayBuffer) => Values>;

export function load(options?: LoadOptions): Promise<Network>;
