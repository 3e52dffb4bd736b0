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
    setText(byId("legend"), legend(game));
    for (const [column, button] of buttons.entries()) drawColumn(game, button, column, showsValues);
  };
}

/** @param {Game} game */
function legend(game) {
  const ply = game.scored.moves.length;
  if (game.scored.over) return "The game is over, so no move has a score.";
  return `The network’s score for ${game.isVisitors(ply) ? "your" : "its own"} choices at move ${ply + 1}.`;
}

/**
 * @param {Element} group
 * @param {number} cell
 * @param {boolean} isVisitors
 * @param {Element} [disc] One to use again.
 */
export function placeDisc(group, cell, isVisitors, disc) {
  disc ??= group.appendChild(document.createElementNS(group.namespaceURI, "use"));
  const [x, y] = centre(cell);
  disc.setAttribute("href", isVisitors ? "#disc-you" : "#disc-network");
  disc.setAttribute("x", String(x));
  disc.setAttribute("y", String(y));
  return /** @type {SVGElement} */ (disc);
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
    const disc = placeDisc(group, cell, game.isVisitors(ply), group.children[ply]);
    disc.classList.toggle("faded", line.length > 0 && !line.includes(cell));
    // Only a single new disc falls. A restored game appears at once.
    if (ply === before && ply === moves.length - 1) {
      disc.style.setProperty("--fall", `${-centre(cell)[1] - CELL / 2}px`);
      disc.classList.add("falling");
    }
  }

  const last = cells.at(-1);
  byId("play").classList.toggle("decisive", game.shownMark?.better !== undefined);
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
  const { legal } = game.scored;
  const discs = shown.moves.flatMap((move, ply) =>
    move === column ? [game.isVisitors(ply) ? "yours" : "network's"] : [],
  );
  const valued = showsValues && q !== null && legal.includes(column);
  const value = valued ? signed(q[column]) : "";

  setEnabled(button, game.canPlay && legal.includes(column));
  setText(/** @type {Element} */ (button.querySelector(".value")), value);
  button.style.setProperty("--height", String(discs.length));
  button.classList.toggle("hinted", (game.hint ?? game.shownMark?.better) === column);
  button.classList.toggle("refused", game.refused === column);
  button.classList.toggle(
    "best",
    valued && game.scored === shown && bestOf(legal, (each) => q[each]) === column,
  );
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
