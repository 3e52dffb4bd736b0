// Exact alpha-beta search on bitboards. It answers one question: can the player to move score at least so
// much? A draw scores 0, a win `winScore` of the disc that makes it, and a loss the negative of that.

import {
  BOTTOM,
  boundByAnswering,
  COLUMN,
  count,
  findGaps,
  gaps,
  LEFT,
  LEFT_COLUMNS,
  RIGHT,
  STRIDE,
} from "./bitboard.js";
import { CELLS, COLUMNS } from "./rules.js";

/** @typedef {import("./rules.js").Position} Position */

const CENTRE_FIRST = [3, 2, 4, 1, 5, 0, 6];
const [NO, YES, UNKNOWN] = [0, 1, 2];
const TABLE_BITS = 20;
const KEY_BITS = 21; // Of an entry's second word. Above them are the target that was asked, and the answer.
const TARGET_OFFSET = 64;
const MOVE_FIELDS = 5; // Its merit, its cell in two halves, and the threats after it in two halves.

/** What has been proved, which holds for every later question too. */
const table = new Int32Array(2 << TABLE_BITS);
const moves = new Int32Array(CELLS * COLUMNS * MOVE_FIELDS);
let nodesLeft = 0;

/** @param {number} disc Counted from 1. The sooner, the higher. */
export const winScore = (disc) => CELLS + 1 - disc;

/**
 * @param {Position} position
 * @param {number} target
 * @param {number} nodes How many positions it may visit.
 * @returns {boolean | null} Null if those were too few.
 */
export function reaches(position, target, nodes) {
  const ply = position.moves.length;
  if (position.over) return (position.won ? -winScore(ply) : 0) >= target;
  if (position.winningMoves.length > 0) return winScore(ply + 1) >= target;
  const [own, all] = toBits(position);
  findGaps(all[0] ^ own[0], all[1] ^ own[1]);
  nodesLeft = nodes;
  const answer = visit(own[0], own[1], all[0], all[1], gaps[0] & ~all[0], gaps[1] & ~all[1], ply, target);
  return answer === UNKNOWN ? null : answer === YES;
}

/**
 * Adds an answer that was proved elsewhere.
 * @param {Position} position
 * @param {number} target
 * @param {boolean} reached
 */
export function remember(position, target, reached) {
  const [own, all] = toBits(position);
  store(own[0] + all[0], own[1] + all[1], target, Number(reached));
}

/** @param {Position} position Gives the discs of the player to move, and all discs. */
function toBits(position) {
  const [own, all] = [new Int32Array(2), new Int32Array(2)];
  for (const [cell, player] of position.cells.entries()) {
    const column = cell % COLUMNS;
    const half = Number(column >= LEFT_COLUMNS);
    const bit = 1 << ((column % LEFT_COLUMNS) * STRIDE + Math.floor(cell / COLUMNS));
    if (player) all[half] |= bit;
    if (player === position.mover) own[half] |= bit;
  }
  return [own, all];
}

/**
 * The player to move, whose discs are `own`, cannot win at once. `threats` would win for the other.
 * @type {(ownLeft: number, ownRight: number, allLeft: number, allRight: number, threatsLeft: number,
 *   threatsRight: number, ply: number, target: number) => number}
 */
function visit(ownLeft, ownRight, allLeft, allRight, threatsLeft, threatsRight, ply, target) {
  let safeLeft = (allLeft + BOTTOM) & LEFT;
  let safeRight = (allRight + BOTTOM) & RIGHT;
  const forced = count(safeLeft & threatsLeft) + count(safeRight & threatsRight);
  if (forced) {
    safeLeft &= threatsLeft;
    safeRight &= threatsRight;
  }
  safeLeft &= ~(threatsLeft >> 1);
  safeRight &= ~(threatsRight >> 1);
  if (forced > 1 || !(safeLeft | safeRight)) return Number(-winScore(ply + 2) >= target);
  if (target > Math.max(0, winScore(ply + 3))) return NO;
  if (target <= Math.min(0, -winScore(ply + 4))) return YES;
  if (nodesLeft-- <= 0) return UNKNOWN;

  const keyLeft = ownLeft + allLeft;
  const keyRight = ownRight + allRight;
  const known = recall(keyLeft, keyRight, target);
  if (known !== UNKNOWN) return known;
  if (target > boundByAnswering(ownLeft, ownRight, allLeft, allRight, threatsLeft, threatsRight, ply)) {
    return NO;
  }

  const first = ply * COLUMNS * MOVE_FIELDS;
  const end = listMoves(first, ownLeft, ownRight, allLeft, allRight, safeLeft, safeRight);
  let answer = NO;
  for (let tried = first; tried < end && answer === NO; tried += MOVE_FIELDS) {
    const move = takeBest(first, end);
    const reply = visit(
      allLeft ^ ownLeft,
      allRight ^ ownRight,
      allLeft | moves[move + 1],
      allRight | moves[move + 2],
      moves[move + 3],
      moves[move + 4],
      ply + 1,
      1 - target,
    );
    if (reply === UNKNOWN) return UNKNOWN;
    if (reply === NO) answer = YES;
  }
  store(keyLeft, keyRight, target, answer);
  return answer;
}

/**
 * Writes the safe moves into `moves` from `first` on, and gives where they end.
 * @type {(first: number, ownLeft: number, ownRight: number, allLeft: number, allRight: number,
 *   safeLeft: number, safeRight: number) => number}
 */
function listMoves(first, ownLeft, ownRight, allLeft, allRight, safeLeft, safeRight) {
  let end = first;
  for (let index = 0; index < COLUMNS; index++) {
    const column = CENTRE_FIRST[index];
    const cells = COLUMN << ((column % LEFT_COLUMNS) * STRIDE);
    const left = column < LEFT_COLUMNS ? safeLeft & cells : 0;
    const right = column < LEFT_COLUMNS ? 0 : safeRight & cells;
    if (!(left | right)) continue;
    findGaps(ownLeft | left, ownRight | right);
    const threatsLeft = gaps[0] & ~(allLeft | left);
    const threatsRight = gaps[1] & ~(allRight | right);
    // Threats are good, but one just above the move is blocked at once.
    const wasted = (threatsLeft & (left << 1)) | (threatsRight & (right << 1)) ? 1 : 0;
    moves[end] = count(threatsLeft) + count(threatsRight) - wasted;
    moves[end + 1] = left;
    moves[end + 2] = right;
    moves[end + 3] = threatsLeft;
    moves[end + 4] = threatsRight;
    end += MOVE_FIELDS;
  }
  return end;
}

/** @type {(first: number, end: number) => number} */
function takeBest(first, end) {
  let best = first;
  for (let move = first + MOVE_FIELDS; move < end; move += MOVE_FIELDS) {
    if (moves[move] > moves[best]) best = move;
  }
  moves[best] = -1;
  return best;
}

/** @type {(keyLeft: number, keyRight: number) => number} */
const slotOf = (keyLeft, keyRight) =>
  (Math.imul(keyLeft + Math.imul(keyRight, 0x2c1b3c6d), 0x9e3779b1) >>> (32 - TABLE_BITS)) * 2;

/** @type {(keyLeft: number, keyRight: number, target: number, answer: number) => void} */
function store(keyLeft, keyRight, target, answer) {
  const slot = slotOf(keyLeft, keyRight);
  table[slot] = keyLeft;
  table[slot + 1] = keyRight | (((target + TARGET_OFFSET) * 2 + Number(answer === NO)) << KEY_BITS);
}

/** @type {(keyLeft: number, keyRight: number, target: number) => number} */
function recall(keyLeft, keyRight, target) {
  const slot = slotOf(keyLeft, keyRight);
  const entry = table[slot + 1];
  if (table[slot] !== keyLeft || (entry & ((1 << KEY_BITS) - 1)) !== keyRight) return UNKNOWN;
  const asked = (entry >> (KEY_BITS + 1)) - TARGET_OFFSET;
  if ((entry >> KEY_BITS) & 1) return asked <= target ? NO : UNKNOWN;
  return asked >= target ? YES : UNKNOWN;
}
