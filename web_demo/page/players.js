// How each level picks its move. All of them choose among the legal columns only.

import { startClock } from "./clock.js";
import { bestOf } from "./rules.js";
import { search } from "./search.js";

const EASY_RANDOM_SHARE = 0.4;
const SEARCH_MS = 1000;

/**
 * @param {import("./network.js").Network} network
 * @param {import("./rules.js").Position} position
 * @param {import("./address.js").Level} level
 * @param {() => boolean} isWanted False once the game has moved on.
 */
export async function chooseMove(network, position, level, isWanted) {
  const { legal } = position;
  if (level === "search") return search(network, position, startClock(SEARCH_MS, isWanted));
  if (level === "easy" && Math.random() < EASY_RANDOM_SHARE) {
    return legal[Math.floor(Math.random() * legal.length)];
  }
  const q = await network(position);
  return bestOf(legal, (column) => q[column]);
}
