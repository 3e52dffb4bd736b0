export type Values = Float32Array | Int8Array | Uint8Array | Int16Array | Int32Array | BigInt64Array;

/** Each array is row-major. */
export type Inputs = Record<string, Values | readonly number[]>;

export type Outputs = Record<string, Values>;

export interface Port {
  name: string;
  shape: number[];
  dtype: "float32" | "int8" | "uint8" | "bool" | "int16" | "int32" | "int64";
  /** Where there is one, real = (stored - zeroPoint) * scale. */
  scale?: number;
  zeroPoint?: number;
  labels?: string[];
}

export interface Network {
  inputs: Port[];
  outputs: Port[];
  /** Whether it runs with relaxed SIMD. */
  relaxed: boolean;
  /**
   * Throws a RangeError if an input is missing, has the wrong length, or has a value that its dtype cannot hold.
   * The outputs are new arrays.
   */
  run(inputs: Inputs): Outputs;
}

export interface LoadOptions {
  /** The .wasm file. By default, the one beside this module. */
  wasm?: URL | string | BufferSource;
  /** The .tflite file, for a module that holds code alone. */
  weights?: URL | string | BufferSource;
  /** False gives the build whose results are the same on every processor. */
  relaxed?: boolean;
}

/** The typed array of each dtype. */
export const ARRAYS: Record<Port["dtype"], new (buffer: ArrayBuffer) => Values>;

export function load(options?: LoadOptions): Promise<Network>;
