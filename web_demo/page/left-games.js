// The games that the visitor has left in this tab, stored as their links.

import { readAddress, writeAddress } from "./address.js";
import { hasBegun } from "./game.js";
import { recall, remember } from "./storage.js";

/** @typedef {import("./address.js").Setup} Setup */

/** The latest comes first. */
export function leftGames() {
  return recall("left games").split(" ").filter(Boolean).map(readAddress);
}

/**
 * Notes the game in play. The one before it has been left, unless this one goes on from it.
 * @param {Setup} setup
 */
export function followGame(setup) {
  const before = readAddress(recall("game"));
  let games = leftGames();
  if (hasBegun(before) && !nameOf(setup).startsWith(nameOf(before))) games = [before, ...games];
  const others = games.filter((game) => nameOf(game) !== nameOf(setup));
  remember("left games", others.map(writeAddress).join(" "));
  remember("game", writeAddress(setup));
}

/** The game in play is not kept when it next changes. */
export function forgetGame() {
  remember("game", "");
}

/** @param {Setup} setup The level does not make it another game. */
export function nameOf({ networkStarts, position }) {
  return `${networkStarts} ${position}`;
}
