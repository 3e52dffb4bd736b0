// The result with perfect play of every position with few discs, which would take minutes to prove.

import { OPENING_DISCS, OPENING_RESULTS } from "./opening-results.js";
import { COLUMNS, Position } from "./rules.js";

/** @type {Map<string, number> | undefined} */
let results;

/** @param {Position} position Gives 1, 0 or -1 for the player to move, or nothing if it is no opening. */
export function openingResult(position) {
  if (position.moves.length > OPENING_DISCS) return undefined;
  results ??= readResults();
  return results.get(keyOf(position));
}

/** They are stored breadth first, from left to right, without repeats and mirror images. */
function readResults() {
  const digits = OPENING_RESULTS.replaceAll("\n", "");
  const found = new Map();
  const queue = [new Position()];
  for (const position of queue) {
    const key = keyOf(position);
    if (found.has(key)) continue;
    found.set(key, Number(digits[found.size]) - 1);
    if (position.moves.length < OPENING_DISCS)
      queue.push(...position.legal.map((column) => position.after(column)));
  }
  return found;
}

/** @param {Position} position Gives the same for its mirror image. */
function keyOf({ moves }) {
  const stacks = Array(COLUMNS).fill("");
  for (const [ply, column] of moves.entries()) stacks[column] += ply % 2;
  return [stacks.join(), stacks.reverse().join()].sort()[0];
}
