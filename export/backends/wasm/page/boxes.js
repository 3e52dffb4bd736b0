// Shows a detector's rows, and draws their boxes.

import { block, colourOf, element, figure, keyed, note, rounded, table } from "./dom.js";
import { stated } from "./settings.js";
import { countOf, extremes, isWhole, labelOf } from "./tensors.js";

/** @typedef {import("./tensors.js").Tensor} Tensor */
/** @typedef {import("./scene.js").Scene} Scene */

const MOST_ROWS = 20;
const BOX_FORMAT = {
  label: "A box is given as",
  help: "The model has its own NMS, and the file does not record what the numbers of a box mean.",
  options: {
    xyxy: "x1, y1, x2, y2",
    yxyx: "y1, x1, y2, x2",
    xywh: "x1, y1, width, height",
    cxcywh: "Centre x, centre y, width, height",
  },
};

/** @type {Record<string, (box: number[]) => number[]>} */
const TO_CORNERS = {
  xyxy: ([x1, y1, x2, y2]) => [x1, y1, x2, y2],
  yxyx: ([y1, x1, y2, x2]) => [x1, y1, x2, y2],
  xywh: ([x, y, width, height]) => [x, y, x + width, y + height],
  cxcywh: ([x, y, width, height]) => [x - width / 2, y - height / 2, x + width / 2, y + height / 2],
};

/** The values of each of the first `count` rows. @param {Tensor} tensor @param {number} axis @param {number} count */
function rowsOf({ shape, values }, axis, count) {
  const [outer, inner] = [countOf(shape.slice(0, axis)), countOf(shape.slice(axis + 1))];
  return Array.from({ length: count }, (_, row) =>
    Array.from(
      { length: outer * inner },
      (_, at) => values[(Math.floor(at / inner) * shape[axis] + row) * inner + (at % inner)],
    ),
  );
}

/** A longer row may begin with something else, such as its picture's index. @param {number[][]} rows */
function withoutLead(rows) {
  if (rows[0].length === 4) return rows;
  const starts = rows[0].slice(3, 11).map((_, at) => [at, `#${at}`]);
  const first = stated("box-at", {
    label: "In its row, a box begins at",
    usual: "0",
    options: Object.fromEntries(starts),
  });
  return rows.map((row) => row.slice(Number(first)));
}

/**
 * Boxes that all fit in two pixels can only be fractions of the input's sides.
 * @param {number[][]} corners @param {Scene} scene
 */
function inPicture(corners, { region, width, height }) {
  const [across, down] = extremes(corners.flat())[1] <= 2 ? [1, 1] : [width, height];
  return corners.map((box) =>
    box.map((x, at) =>
      at % 2 ? region.y + (x / down) * region.height : region.x + (x / across) * region.width,
    ),
  );
}

/** @param {Scene} scene @param {number[]} box @param {string} colour @param {string} caption */
function drawBox({ pen, unit }, [left, top, right, bottom], colour, caption) {
  pen.lineWidth = 2.5 * unit;
  pen.strokeStyle = colour;
  pen.strokeRect(left, top, right - left, bottom - top);
  pen.font = `600 ${13 * unit}px system-ui, sans-serif`;
  const [x, y] = [Math.max(left, 0), Math.max(top - 18 * unit, 0)];
  pen.fillStyle = "#000c";
  pen.fillRect(x, y, pen.measureText(caption).width + 8 * unit, 18 * unit);
  pen.fillStyle = "#fff";
  pen.fillText(caption, x + 4 * unit, y + 13.5 * unit);
}

/**
 * @param {NonNullable<import("../loader.js").Network["detections"]>} detections
 * @param {Tensor[]} outputs @param {Scene} scene
 */
export function detectionsView({ axes, count, head }, outputs, scene) {
  const found = outputs.find(({ port }) => port.name === count)?.values[0] ?? 0;
  if (!found) return block("Nothing found");
  const columns = outputs
    .filter(({ port }) => Object.hasOwn(axes, port.name))
    .map((tensor) => ({ port: tensor.port, rows: rowsOf(tensor, axes[tensor.port.name], found) }));
  const singles = columns.filter(({ rows }) => rows[0].length === 1);
  const classes = singles.find(({ port }) => (head ? port.name === "classes" : isWhole(port) && port.labels));
  const scores = head && singles.find(({ port }) => port.name === "scores");
  const boxes =
    columns.find(({ rows }) => rows[0].length === 4) ?? columns.find(({ rows }) => rows[0].length > 4);
  const toCorners = boxes && TO_CORNERS[head ? "xyxy" : stated("boxes", BOX_FORMAT)];
  const placed = toCorners ? inPicture(withoutLead(boxes.rows).map(toCorners), scene) : [];
  const names = Array.from({ length: found }, (_, row) =>
    classes ? labelOf(classes.port, classes.rows[row][0]) : `Row ${row + 1}`,
  );
  const colours = names.map((_, row) => colourOf(classes ? classes.rows[row][0] : row));
  // The best are drawn last, and so lie on top.
  for (let row = placed.length - 1; row >= 0; row--) {
    const score = scores ? ` ${scores.rows[row][0].toFixed(2)}` : "";
    drawBox(scene, placed[row], colours[row], names[row].slice(0, 30) + score);
  }
  const others = columns.filter((column) => column !== classes && !(head && column === boxes));
  const rows = names.slice(0, MOST_ROWS).map((name, row) => {
    const cells = others.map(({ rows }) =>
      rows[row].length === 1 ? figure(rows[row][0]) : rows[row].slice(0, 8).map(rounded).join(", "),
    );
    const place = placed[row] ? note(placed[row].map(Math.round).join(", ")) : "";
    return [element("span", {}, keyed(name, colours[row]), place), ...cells];
  });
  const rest = found > MOST_ROWS ? `The first ${MOST_ROWS} are listed. ` : "";
  const remark = boxes && !toCorners ? "State how a box is given, and the boxes will be drawn." : "";
  const units = placed.length ? "Each box is x1, y1, x2, y2 in your picture's pixels." : remark;
  const headings = [classes ? "Class" : "Detection", ...others.map(({ port }) => port.name)];
  return block(`${found} found`, table(headings, rows), note(rest + units));
}
