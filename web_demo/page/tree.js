// A best-first tree search. The network's Q-values start each move's estimate, and wins and losses that
// the rules prove override it. It can stop at any moment, which suits a time limit on unknown hardware.

import { bestOf } from "./rules.js";

/** @typedef {import("./rules.js").Position} Position */
/** @typedef {import("./network.js").Network} Network */
/**
 * A move, valued for the player who makes it. `replies` is empty until the move is first explored.
 * @typedef {{ position: Position, value: number, visits: number, proven: boolean, replies: Move[] }} Move
 */

const EXPLORATION = 0.35;
const DISCOUNT = 0.999; // Prefers the quicker of two wins and the slower of two losses.
const GUESS_LIMIT = 0.95; // A guess never outranks a proof.

export class Tree {
  /**
   * @param {Network} network
   * @param {Position} position
   */
  constructor(network, position) {
    this.network = network;
    /** @type {Move} */
    this.root = { position, value: 0, visits: 1, proven: false, replies: [] };
  }

  /** @param {() => Promise<boolean>} keepGoing */
  async grow(keepGoing) {
    const { network, root } = this;
    if (root.replies.length === 0) await explore(network, root);
    while (!root.proven && (await keepGoing())) await explore(network, root);
  }

  /**
   * The legal columns, best first.
   * @param {number[]} ceilings The most that each column can be worth, by what was proved elsewhere.
   */
  ranking(ceilings) {
    const { position, replies } = this.root;
    const { legal } = position;
    const estimate = (/** @type {number} */ column) => cautiousValue(replies[legal.indexOf(column)]);
    const value = (/** @type {number} */ column) => Math.min(estimate(column), ceilings[column]);
    return [...legal].sort((a, b) => value(b) - value(a) || estimate(b) - estimate(a));
  }
}

/** @param {Move} move */
const cautiousValue = ({ value, visits, proven }) =>
  proven ? value : Math.max(-GUESS_LIMIT, value - EXPLORATION / Math.sqrt(visits));

/**
 * Follow the most promising open line to its end, add one position there, and update the values above it.
 * @param {Network} network
 * @param {Move} move
 */
async function explore(network, move) {
  if (move.replies.length === 0) {
    const q = await network(move.position);
    move.replies = move.position.legal.map((column) => firstLook(move.position.after(column), q[column]));
  } else {
    const open = move.replies.filter((reply) => !reply.proven);
    const urge = (/** @type {number} */ index) =>
      open[index].value + EXPLORATION * Math.sqrt(Math.log(move.visits) / open[index].visits);
    await explore(network, open[bestOf([...open.keys()], urge)]);
  }
  move.visits++;
  const { replies } = move;
  const best = Math.max(...replies.map((reply) => reply.value));
  move.proven = best > GUESS_LIMIT || replies.every((reply) => reply.proven);
  // A running mean steadies the network's noise, which a plain maximum would amplify.
  move.value = move.proven ? -best * DISCOUNT : move.value + (-best - move.value) / move.visits;
}

/**
 * @param {Position} position After the move.
 * @param {number} q
 * @returns {Move}
 */
function firstLook(position, q) {
  const move = { position, visits: 1, proven: true, replies: [] };
  if (position.over) return { ...move, value: position.won ? 1 : 0 };
  if (position.winningMoves.length > 0) return { ...move, value: -DISCOUNT };
  return { ...move, proven: false, value: Math.max(-GUESS_LIMIT, Math.min(GUESS_LIMIT, q)) };
}
