// Draws the board, and the Q-values above it.

import { byId, fromTemplate, setEnabled, setText } from "./dom.js";
import { bestOf, COLUMNS, ROWS } from "./rules.js";

/** @typedef {import("./game.js").Game} Game */

const CELL = 100; // In the units of the board's viewBox.
const RING = "m-44 0a44 44 0 0 0 88 0a44 44 0 0 0-88 0";

/** @param {number} cell */
const centre = (cell) => [((cell % COLUMNS) + 0.5) * CELL, (ROWS - Math.floor(cell / COLUMNS) - 0.5) * CELL];

/** @param {Game} game */
export function createBoardView(game) {
  const buttons = Array.from({ length: COLUMNS }, (_, column) => {
    const button = fromTemplate("column-template");
    setText(/** @type {Element} */ (button.querySelector(".number")), String(column + 1));
    button.addEventListener("click", () => game.play(column));
    button.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: COLUMNS - 1, ArrowRight: 1 }[key];
      if (step) buttons[(column + step) % COLUMNS].focus();
    });
    return button;
  });
  byId("columns").append(...buttons);

  /** @param {boolean} showsValues */
  return (showsValues) => {
    drawDiscs(game);
    for (const [column, button] of buttons.entries()) drawColumn(game, button, column, showsValues);
  };
}

/** @param {Game} game */
function drawDiscs(game) {
  const { moves, line } = game.shown;
  const group = byId("discs");
  const before = group.children.length;
  const heights = Array(COLUMNS).fill(0);
  const cells = moves.map((column) => heights[column]++ * COLUMNS + column);

  while (group.children.length > moves.length) group.lastElementChild?.remove();
  for (const [ply, cell] of cells.entries()) {
    const disc = /** @type {SVGElement} */ (
      group.children[ply] ?? group.appendChild(document.createElementNS(group.namespaceURI, "use"))
    );
    const [x, y] = centre(cell);
    disc.setAttribute("href", game.isVisitors(ply) ? "#disc-you" : "#disc-network");
    disc.setAttribute("x", String(x));
    disc.setAttribute("y", String(y));
    disc.classList.toggle("faded", line.length > 0 && !line.includes(cell));
    // Only a single new disc falls. A restored game appears at once.
    if (ply === before && ply === moves.length - 1) {
      disc.style.setProperty("--fall", `${-y - CELL / 2}px`);
      disc.classList.add("falling");
    }
  }

  const last = cells.at(-1);
  byId("play").classList.toggle("decisive", game.shownVerdict?.better !== undefined);
  mark("last-move", last === undefined ? "" : `M${centre(last)}${RING}`);
  mark("winning-line", line.length ? `M${centre(line[0])}L${centre(line[line.length - 1])}` : "");
}

/**
 * @param {string} id
 * @param {string} path
 */
function mark(id, path) {
  const old = byId(id);
  if (old.getAttribute("d") === path) return;
  const fresh = /** @type {Element} */ (old.cloneNode()); // A new element starts its animation again.
  fresh.setAttribute("d", path);
  old.replaceWith(fresh);
}

/**
 * @param {Game} game
 * @param {HTMLElement} button
 * @param {number} column
 * @param {boolean} showsValues
 */
function drawColumn(game, button, column, showsValues) {
  const { shown, q } = game;
  const { legal } = shown;
  const discs = shown.moves.flatMap((move, ply) =>
    move === column ? [game.isVisitors(ply) ? "yours" : "network's"] : [],
  );
  const valued = showsValues && q !== null && legal.includes(column);
  const value = valued ? signed(q[column]) : "";

  setEnabled(button, game.canPlay && legal.includes(column));
  setText(/** @type {Element} */ (button.querySelector(".value")), value);
  button.style.setProperty("--height", String(discs.length));
  button.classList.toggle("hinted", (game.hint ?? game.shownVerdict?.better) === column);
  button.classList.toggle("refused", game.refused === column);
  button.classList.toggle("best", valued && bestOf(legal, (each) => q[each]) === column);
  if (valued) {
    const scale = Math.max(1, ...legal.map((each) => Math.abs(q[each])));
    button.style.setProperty("--share", String((q[column] / scale + 1) / 2));
  }
  const contents = discs.length ? `from the bottom: ${discs.join(", ")}` : "empty";
  const label = [
    `Column ${column + 1}`,
    value && `${value} Q-value`,
    discs.length === ROWS && "full",
    contents,
  ];
  button.setAttribute("aria-label", label.filter(Boolean).join(", "));
}

/** @param {number} value */
function signed(value) {
  const size = Math.abs(value);
  const digits = size < 1000 ? size.toFixed(size < 10 ? 2 : 0) : size.toExponential(0).replace("+", "");
  return `${Number(digits) === 0 ? "" : value < 0 ? "−" : "+"}${digits}`;
}
