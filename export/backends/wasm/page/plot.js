// Plots values over time.

import { block, colourOf, element, figure, keyed, penOf, rounded, table } from "./dom.js";
import { bestPlaces, extremes, labelOf } from "./tensors.js";

/** @typedef {import("../loader.js").Port} Port */
/** One row of values for each call. @typedef {{ title: string, names: string[], rows: Float64Array[] }} Track */
/** @typedef {{ from: number, to: number, step: number }} Span In seconds. A step is one call. */

const MOST_LINES = 5;
const MOST_CLASSES = 4096;
const MARGIN = { left: 54, right: 6, top: 8, bottom: 20 };
export const ENVELOPE = ["Least", "Greatest"];

/**
 * A vector with fewer values than a call has new samples may hold classes. Any other output with many unnamed
 * values, such as sound, is kept as its envelope.
 * @param {import("./tensors.js").Tensor} tensor @param {number} hop
 */
export function trackRow({ port, shape, values }, hop) {
  const isNamed = port.labels?.length === values.length;
  const mayBeClasses = shape.includes(values.length) && values.length < Math.min(hop, MOST_CLASSES);
  if (!isNamed && !mayBeClasses && values.length > MOST_LINES)
    return { names: ENVELOPE, row: Float64Array.from(extremes(values)) };
  if (isNamed) return { names: Array.from(values, (_, n) => labelOf(port, n)), row: values };
  return { names: Array.from(values, (_, n) => (values.length > 1 ? `#${n}` : port.name)), row: values };
}

/** An axis through zero has it in the middle. @param {number} least @param {number} greatest */
function axisFor(least, greatest) {
  const reach = Math.max(-least, greatest) || 1;
  if (least <= 0 && greatest >= 0) return [-reach, reach];
  return least < greatest ? [least, greatest] : [least - 1, least + 1];
}

/**
 * @param {HTMLCanvasElement} canvas It must be on the page, to have a size and a colour.
 * @param {Track} track @param {number[]} columns @param {Span} span
 */
function drawLines(canvas, { names, rows }, columns, { from, to, step }) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = penOf(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [least, greatest] = extremes(
    columns.flatMap((n) => rows.map((row) => row[n])).filter(Number.isFinite),
  );
  const isShare = names !== ENVELOPE && least >= 0 && greatest <= 1;
  const [low, high] = isShare ? [0, 1] : axisFor(least, greatest);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (/** @type {number} */ time) =>
    MARGIN.left + ((time - from) / (to - from)) * (right - MARGIN.left);
  const y = (/** @type {number} */ value) => bottom - ((value - low) / (high - low)) * (bottom - MARGIN.top);

  pen.font = "12px system-ui, sans-serif";
  pen.fillStyle = getComputedStyle(canvas).color;
  pen.textAlign = "right";
  for (const level of [low, (low + high) / 2, high]) {
    pen.fillText(String(Number(level.toPrecision(3))), MARGIN.left - 6, y(level) + 4);
    pen.globalAlpha = 0.25;
    pen.fillRect(MARGIN.left, y(level), right - MARGIN.left, 1);
    pen.globalAlpha = 1;
  }
  for (const [n, align] of /** @type {const} */ (["left", "center", "right"]).entries()) {
    const time = from + (n * (to - from)) / 2;
    pen.textAlign = align;
    pen.fillText(`${rounded(Number(time.toFixed(2)))} s`, x(time), height - 3);
  }
  pen.lineWidth = 2;
  pen.lineJoin = "round";
  if (names === ENVELOPE) {
    pen.fillStyle = colourOf(5);
    rows.forEach(([trough, peak], call) => {
      const left = x(from + call * step);
      pen.fillRect(left, y(peak), Math.max(x(from + (call + 1) * step) - left, 1), y(trough) - y(peak) + 1);
    });
    return;
  }
  columns.forEach((column, line) => {
    pen.beginPath();
    rows.forEach((row, call) => {
      pen.lineTo(x(from + call * step), y(row[column]));
      pen.lineTo(x(from + (call + 1) * step), y(row[column]));
    });
    pen.strokeStyle = colourOf(line);
    pen.stroke();
  });
}

/**
 * Of many classes, those with the highest peaks are drawn.
 * @param {HTMLElement} parent @param {Track} track @param {Span} span
 */
export function addPlot(parent, track, span) {
  const { title, names, rows } = track;
  const peaks = Float64Array.from(names, (_, n) => extremes(rows.map((row) => row[n]))[1]);
  const columns = names.length > MOST_LINES ? bestPlaces(peaks, MOST_LINES) : [...names.keys()];
  const canvas = element("canvas", { className: "plot", role: "img", ariaLabel: `${title} over time` });
  const last = rows[rows.length - 1];
  const legend = columns.map((n, line) => [
    keyed(names[n], colourOf(line)),
    figure(peaks[n]),
    figure(last[n]),
  ]);
  parent.append(block(title, canvas, names === ENVELOPE ? "" : table(["Line", "Peak", "Latest"], legend)));
  drawLines(canvas, track, columns, span);
}
