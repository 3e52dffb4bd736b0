// The list of the games that the visitor has left, and the button that opens it.

import { placeDisc } from "./board-view.js";
import { byId, fromTemplate, setText } from "./dom.js";
import { leftGames } from "./left-games.js";

/** @typedef {import("./address.js").Setup} Setup */

/** @param {(setup: Setup) => void} open */
export function createGamesView(open) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("games"));

  byId("show-games").onclick = () => {
    const rows = leftGames().map((setup) => {
      const row = describe(setup);
      row.onclick = () => {
        dialog.close();
        open(setup);
      };
      return row;
    });
    byId("games-list").replaceChildren(...rows);
    dialog.showModal();
  };
  byId("close-games").onclick = () => dialog.close();
  dialog.onclick = ({ target }) => target === dialog && dialog.close(); // That is its backdrop.

  return () => {
    const count = leftGames().length;
    byId("show-games").hidden = count === 0;
    setText(byId("games-count"), String(count));
  };
}

/** @param {Setup} setup */
function describe({ position, networkStarts, level }) {
  const row = fromTemplate("game-template");
  const [discs, result, details] = row.querySelectorAll("g, strong, small");
  const visitors = networkStarts ? -1 : 1;
  for (const [cell, player] of position.cells.entries())
    if (player) placeDisc(discs, cell, player === visitors);

  const count = position.moves.length;
  const starter = networkStarts ? "The network" : "You";
  if (position.won) setText(result, position.mover === visitors ? "The network won" : "You won");
  else setText(result, position.over ? "A draw" : "Unfinished");
  setText(details, `${starter} started · ${count} ${count === 1 ? "move" : "moves"} · ${level} level`);
  return row;
}
