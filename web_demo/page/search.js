// The Search level. The network's tree ranks the moves, and proofs overrule it where time allows.

import { openingResult } from "./openings.js";
import { prove } from "./proof.js";
import { CELLS, COLUMNS } from "./rules.js";
import { winScore } from "./solver.js";
import { Tree } from "./tree.js";

/** @typedef {import("./network.js").Network} Network */
/** @typedef {import("./rules.js").Position} Position */

// Shares of the time. What is left after a proof has failed goes to the tree again.
const RANKED_BY = 0.12;
const PROVED_BY = 0.85;
const HORIZONS = [1, 3, 5, 7, 9]; // In moves ahead. Quick wins are taken first, and quick losses last.

/**
 * @param {Network} network
 * @param {Position} position
 * @param {(share: number) => Promise<boolean>} isBefore Whether less than this share of the time is gone.
 */
export async function search(network, position, isBefore) {
  if (position.legal.length === 1) return position.legal[0];
  const ply = position.moves.length;
  const cached = withMemory(network);
  const tree = new Tree(cached, position);
  await tree.grow(() => isBefore(RANKED_BY));

  const ceilings = Array(COLUMNS).fill(1);
  const ranked = tree.ranking(ceilings);
  const known = ranked.flatMap((column) => openingResult(position.after(column)) ?? []);
  if (known.length) return ranked[known.indexOf(Math.min(...known))];

  const keepProving = () => isBefore(PROVED_BY);
  for (const target of targetsAt(ply)) {
    for (const column of tree.ranking(ceilings)) {
      const answered = await prove(cached, position.after(column), 1 - target, keepProving);
      if (answered === false) return column;
      if (answered === null) {
        await tree.grow(() => isBefore(1));
        return tree.ranking(ceilings)[0];
      }
      if (target <= 1) ceilings[column] = Math.sign(target - 1);
    }
  }
  return tree.ranking(ceilings)[0];
}

/** @param {number} ply Gives the scores to aim for, from the best to the worst. */
function targetsAt(ply) {
  const ahead = HORIZONS.map((moves) => ply + moves).filter((disc) => disc < CELLS);
  return [...ahead.map(winScore), 1, 0, ...ahead.map((disc) => 1 - winScore(disc + 1)).reverse()];
}

/**
 * Many orders of moves lead to the same board.
 * @param {Network} network
 * @returns {Network}
 */
function withMemory(network) {
  /** @type {Map<string, number[]>} */
  const seen = new Map();
  return async (position) => {
    const key = position.cells.join("");
    const q = seen.get(key) ?? (await network(position));
    seen.set(key, q);
    return q;
  };
}
