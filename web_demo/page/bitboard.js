// Sets of cells as bits: seven to a column, from the bottom up, with the seventh left clear. JavaScript's
// fast integers have 32 bits, so a set is two numbers: `left` holds four columns and `right` three.

export const STRIDE = 7;
export const LEFT_COLUMNS = 4;
const LEFT_BITS = STRIDE * LEFT_COLUMNS;
export const BOTTOM = 0x204081;
export const COLUMN = 0b111111;
export const LEFT = BOTTOM * COLUMN;
export const RIGHT = LEFT >> STRIDE;
const EVEN_ROWS = BOTTOM * 0b101010; // The second, fourth and sixth.
const SPARE_ROW = BOTTOM << 6;

/** Where `findGaps` leaves its two halves. A pair made on each call would slow the solver. */
export const gaps = new Int32Array(2);

/**
 * Finds the cells that would complete a four with this set, whether or not they are free.
 * @param {number} left
 * @param {number} right
 */
export function findGaps(left, right) {
  let inLeft = (left << 1) & (left << 2) & (left << 3);
  let inRight = (right << 1) & (right << 2) & (right << 3);
  for (let one = STRIDE - 1; one <= STRIDE + 1; one++) {
    const two = 2 * one;
    const three = 3 * one;
    inLeft |= completing(
      left << three,
      left << two,
      left << one,
      (left >> one) | (right << (LEFT_BITS - one)),
      (left >> two) | (right << (LEFT_BITS - two)),
      (left >> three) | (right << (LEFT_BITS - three)),
    );
    inRight |= completing(
      (right << three) | (left >> (LEFT_BITS - three)),
      (right << two) | (left >> (LEFT_BITS - two)),
      (right << one) | (left >> (LEFT_BITS - one)),
      right >> one,
      right >> two,
      0,
    );
  }
  gaps[0] = inLeft & LEFT;
  gaps[1] = inRight & RIGHT;
}

/**
 * Of a cell's six neighbours along a line, three that are next to each other must be in the set.
 * @type {(a: number, b: number, c: number, d: number, e: number, f: number) => number}
 */
const completing = (a, b, c, d, e, f) => (b & c & (a | d)) | (d & e & (c | f));

/** @type {(left: number, right: number) => boolean} */
function hasFour(left, right) {
  findGaps(left, right);
  return ((gaps[0] & left) | (gaps[1] & right)) !== 0;
}

/** @param {number} bits */
export function count(bits) {
  let total = 0;
  for (let rest = bits; rest; rest &= rest - 1) total++;
  return total;
}

/**
 * The most that the player to move can score if the other always answers in the same column, and so gets
 * every second cell. That needs an even number of free cells, or else a column that ends early, at a threat
 * of the other's in an odd row.
 * @param {number} ownLeft The discs of the player to move.
 * @param {number} ownRight
 * @param {number} allLeft
 * @param {number} allRight
 * @param {number} threatsLeft The free cells that would win for the other.
 * @param {number} threatsRight
 * @param {number} ply
 */
export function boundByAnswering(ownLeft, ownRight, allLeft, allRight, threatsLeft, threatsRight, ply) {
  // A cell that can be played at once has none below to answer.
  const laterLeft = LEFT & ~(allLeft | (allLeft + BOTTOM));
  const laterRight = RIGHT & ~(allRight | (allRight + BOTTOM));
  let answersLeft = laterLeft & EVEN_ROWS;
  let answersRight = laterRight & EVEN_ROWS;
  if (ply % 2) {
    const oddLeft = threatsLeft & laterLeft & ~EVEN_ROWS;
    const oddRight = threatsRight & laterRight & ~EVEN_ROWS;
    if (oddLeft) answersLeft ^= laterLeft & columnOf(oddLeft);
    else if (oddRight) answersRight ^= laterRight & columnOf(oddRight);
    else return Number.POSITIVE_INFINITY;
  }
  const left = ownLeft | (LEFT & ~allLeft & ~answersLeft & upToLowest(threatsLeft & answersLeft));
  const right = ownRight | (RIGHT & ~allRight & ~answersRight & upToLowest(threatsRight & answersRight));
  if (hasFour(left, right)) return Number.POSITIVE_INFINITY;
  return hasFour((allLeft ^ ownLeft) | answersLeft, (allRight ^ ownRight) | answersRight) ? -1 : 0;
}

/** @param {number} bits Gives the whole column of the highest one. */
function columnOf(bits) {
  const highest = 31 - Math.clz32(bits);
  return COLUMN << (highest - (highest % STRIDE));
}

/** @param {number} bits Gives each column up to its lowest one, or whole if it has none. */
function upToLowest(bits) {
  return (bits | SPARE_ROW) ^ ((bits | SPARE_ROW) - BOTTOM);
}
