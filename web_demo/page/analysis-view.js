// Says which moves decided a finished game.

import { byId, setText } from "./dom.js";

/** @typedef {import("./game.js").Game} Game */

const WORKING = "Looking for the move that decided the game…";
const NO_MISSED_WIN = "Neither side missed a win.";

/** @param {Game} game */
export function createAnalysisView(game) {
  const button = byId("analyse");
  button.onclick = () => game.showAnalysis();

  return () => {
    const { marks, shownMark } = game;
    const finished = game.setup.position.over && !game.stopped;
    byId("hint").hidden = finished;
    button.hidden = byId("analysis").hidden = !finished;
    button.classList.toggle("working", !game.verdict);
    const count = shownMark && marks.length > 1 ? `${marks.indexOf(shownMark) + 1} of ${marks.length}` : "";
    setText(byId("analyse-label"), count || "Analysis");
    button.setAttribute("aria-label", `Analysis ${count}`.trim());
    setText(byId("analysis"), finished ? `${explainResult(game)} ${explainHastening(game)}`.trim() : "");
  };
}

/** @param {Game} game Gives what the analysis says of the board in view, short enough for the status line. */
export function analysisInBrief(game) {
  const { verdict, shownMark: mark } = game;
  const { won } = game.setup.position;
  if (game.asksForAnalysis) {
    if (!verdict) return WORKING;
    return won ? "Lost from the opening move, against a forced win." : NO_MISSED_WIN;
  }
  if (!mark) return "";
  if (mark.better === undefined)
    return `${won ? "Lost" : "Drawn"} by here. Earlier moves take too long to prove.`;
  const column = mark.better + 1;
  if (mark !== verdict) {
    return `${verdict?.ply === undefined ? "Lost from the start" : "Already lost"}, but column ${column} would have held out longer.`;
  }
  if (!won) return `A missed win. Column ${column} would have won.`;
  return `The losing move. Column ${column} would have saved it.`;
}

/** @param {Game} game */
function explainResult(game) {
  if (!game.verdict) return WORKING;
  const { moves, won } = game.setup.position;
  const { ply, better } = game.verdict;
  if (ply === undefined) {
    const perfect = "It was lost from the opening move: the winner had a forced win, and never let it go.";
    return won ? perfect : NO_MISSED_WIN;
  }
  const who = game.isVisitors(ply) ? "You" : "The network";
  if (better === undefined) {
    const result = won ? `${who} had lost by` : "Neither side missed a win after";
    return `${result} move ${ply + 1}. Earlier moves take too long to prove.`;
  }
  const [what, instead] = won ? ["lost the game", "saved it"] : ["missed a win", "won"];
  return `${who} ${what} at move ${ply + 1}, in column ${moves[ply] + 1}. Column ${better + 1} would have ${instead}.`;
}

/** @param {Game} game */
function explainHastening(game) {
  if (!game.verdict?.hastening) return "";
  const { ply, better } = game.verdict.hastening;
  const played = game.setup.position.moves[ply] + 1;
  return `Move ${ply + 1}, in column ${played}, lost sooner than it had to: column ${better + 1} would have held out longer.`;
}
