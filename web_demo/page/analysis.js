// Finds the move that decided a finished game, by proofs that work back from its end.

import { openingResult } from "./openings.js";
import { prove } from "./proof.js";
import { Position } from "./rules.js";

/**
 * `ply` moves came before the last one that gave away a better result, which `better` would have kept.
 * If time ran out, the result was settled by then, and there is no `better`. Neither is set if the
 * result was settled from the start.
 * @typedef {{ ply?: number, better?: number }} Verdict
 */

/**
 * @param {import("./network.js").Network} network
 * @param {Position} end
 * @param {() => Promise<boolean>} keepGoing
 * @returns {Promise<Verdict>}
 */
export async function analyse(network, end, keepGoing) {
  // The loser might have drawn. After a draw, either player might have won.
  const [target, step] = end.won ? [0, 2] : [1, 1];
  for (let ply = end.moves.length - step; ply >= 0; ply -= step) {
    const position = Position.from(end.moves.slice(0, ply));
    if ((openingResult(position) ?? target) < target) continue;
    const q = await network(position);
    const others = position.legal.filter((column) => column !== end.moves[ply]).sort((a, b) => q[b] - q[a]);
    for (const better of new Set([...position.winningMoves, ...others])) {
      const next = position.after(better);
      const known = openingResult(next);
      const answered =
        known === undefined ? await prove(network, next, 1 - target, keepGoing) : -known < target;
      if (answered === null) return { ply };
      if (!answered) return { ply, better };
    }
  }
  return {};
}
