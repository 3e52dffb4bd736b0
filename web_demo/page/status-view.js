// Says whose turn it is and how the game ended, on the page and to screen readers.

import { analysisInBrief } from "./analysis-view.js";
import { byId, setText } from "./dom.js";

/** @typedef {import("./game.js").Game} Game */

/** @param {Game} game */
export function drawStatus(game) {
  const [state, headline, detail] = describe(game);
  byId("play").dataset.state = state;
  byId("resume").hidden = state !== "replay";
  setText(byId("status"), headline);
  setText(byId("detail"), detail);
  setText(byId("announcer"), `${detail} ${headline}`);
}

/**
 * @param {Game} game
 * @returns {[state: string, headline: string, detail: string]}
 */
function describe(game) {
  const { moves, won, over } = game.shown;
  const visitorMoved = game.isVisitors(moves.length - 1);
  const mover = visitorMoved ? "You" : "The network";
  const last = moves.length ? `${mover} played column ${moves[moves.length - 1] + 1}.` : "";
  const detail = analysisInBrief(game) || last || "The empty board.";

  if (game.stopped) return ["stopped", "Play has stopped", "The model cannot be used."];
  if (game.reviewing) {
    const total = game.setup.position.moves.length;
    return ["replay", `Replay: move ${moves.length} of ${total}`, detail];
  }
  if (won) return visitorMoved ? ["win", "You win!", detail] : ["loss", "The network wins", detail];
  if (over) return ["draw", "It’s a draw", detail];
  if (game.refused !== null) return ["you", "Your turn", `Column ${game.refused + 1} is full. Pick another.`];
  if (game.hint !== null) return ["you", "Your turn", `Hint: try column ${game.hint + 1}.`];
  if (game.canPlay) return ["you", "Your turn", last || "Pick a column to start."];
  return ["network", game.engine ? "The network is thinking…" : "Loading the network…", last];
}
