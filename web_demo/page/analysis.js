// Finds the moves that decided a finished game, by proofs that work back from its end.

import { openingResult } from "./openings.js";
import { prove } from "./proof.js";
import { Position } from "./rules.js";
import { winScore } from "./solver.js";

/**
 * `ply` moves came before the last one that gave away a better result, which `better` would have kept.
 * If time ran out, the result was settled by then, and there is no `better`. Neither is set if the
 * result was settled from the start.
 * @typedef {{ ply?: number, better?: number, hastening?: { ply: number, better: number } }} Verdict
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

/**
 * The loser's last move that brought the end nearer, such as a missed block, and a column that holds out
 * longer. Only moves after the one in `verdict` count, since by then every column lost.
 * @param {import("./network.js").Network} network
 * @param {Position} end
 * @param {Verdict} verdict
 * @param {() => Promise<boolean>} keepGoing
 * @returns {Promise<Verdict["hastening"]>}
 */
export async function findHastening(network, end, verdict, keepGoing) {
  if (!end.won) return undefined;
  const earliest = verdict.better === undefined ? (verdict.ply ?? 0) : (verdict.ply ?? 0) + 1;
  for (let ply = end.moves.length - 2; ply >= earliest; ply -= 2) {
    const position = Position.from(end.moves.slice(0, ply));
    const q = await network(position);
    let holding = position.legal.sort((a, b) => q[b] - q[a]);
    // Drop the columns that lose by each disc in turn, until the one that was played is among them.
    for (let disc = ply + 2; disc <= end.moves.length && holding.includes(end.moves[ply]); disc += 2) {
      const left = [];
      for (const column of holding) {
        const loses = await prove(network, position.after(column), winScore(disc), keepGoing);
        if (loses === null) return undefined;
        if (!loses) left.push(column);
      }
      holding = left;
    }
    if (holding.length > 0 && !holding.includes(end.moves[ply])) return { ply, better: holding[0] };
  }
  return undefined;
}
