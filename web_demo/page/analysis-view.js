// Says and shows which move decided a finished game.

import { byId, notify, setEnabled, setText } from "./dom.js";

/** @typedef {import("./game.js").Game} Game */

/** @param {Game} game */
export function createAnalysisView(game) {
  byId("analyse").onclick = () => {
    if (game.verdict?.ply !== undefined) game.review(game.verdict.ply + 1);
    else if (game.verdict) notify(explain(game), { brief: true });
  };

  return () => {
    const finished = game.setup.position.over && !game.stopped;
    byId("hint").hidden = finished;
    byId("analyse").hidden = byId("analysis").hidden = !finished;
    setEnabled(byId("analyse"), game.verdict !== null);
    setText(byId("analysis"), finished ? explain(game) : "");
  };
}

/** @param {Game} game */
function explain(game) {
  if (!game.verdict) return "Looking for the move that decided the game…";
  const { moves, won } = game.setup.position;
  const { ply, better } = game.verdict;
  if (ply === undefined) {
    const perfect = "It was lost from the opening move: the winner had a forced win, and never let it go.";
    return won ? perfect : "Neither side missed a win.";
  }
  const who = game.isVisitors(ply) ? "You" : "The network";
  if (better === undefined) {
    const result = won ? `${who} had lost by` : "Neither side missed a win after";
    return `${result} move ${ply + 1}. Earlier moves take too long to prove.`;
  }
  const [what, instead] = won ? ["lost the game", "saved it"] : ["missed a win", "won"];
  return `${who} ${what} at move ${ply + 1}, in column ${moves[ply] + 1}. Column ${better + 1} would have ${instead}.`;
}
