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

/**
 * @param {Network} network
 * @param {Position} position
 * @param {() => Promise<boolean>} keepGoing
 */
export async function search(network, position, keepGoing) {
  /** @type {Move} */
  const root = { position, value: 0, visits: 1, proven: false, replies: [] };
  do await explore(network, root);
  while (!root.proven && root.replies.filter((move) => !isLost(move)).length > 1 && (await keepGoing()));
  const rank = (/** @type {Move} */ move) => (move.proven ? move.value : cautiousValue(move));
  return position.legal[bestOf([...root.replies.keys()], (index) => rank(root.replies[index]))];
}

/** @param {Move} move */
const isLost = (move) => move.proven && move.value < 0;

/** @param {Move} move */
const cautiousValue = (move) => Math.max(-GUESS_LIMIT, move.value - EXPLORATION / Math.sqrt(move.visits));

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
