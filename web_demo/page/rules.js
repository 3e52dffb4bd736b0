// The rules of Connect 4. Columns count from 0 here, and from 1 wherever people read them.

export const ROWS = 6;
export const COLUMNS = 7;
export const CELLS = ROWS * COLUMNS;
const ALL_COLUMNS = Array.from({ length: COLUMNS }, (_, column) => column);
// biome-ignore format: one pair of (row, column) steps per direction
const DIRECTIONS = [[0, 1], [1, 0], [1, 1], [1, -1]];

/** One moment of a game. It never changes: `after` makes the next one. */
export class Position {
  /**
   * @param {readonly number[]} moves
   * @param {Int8Array} cells Row by row from the bottom: +1 for the first player, -1 for the second.
   * @param {number[]} line The cells that won the game, if any did.
   */
  constructor(moves = [], cells = new Int8Array(CELLS), line = []) {
    this.moves = moves;
    this.cells = cells;
    this.line = line;
  }

  /** @param {readonly number[]} moves */
  static from(moves) {
    return moves.reduce((position, column) => position.after(column), new Position());
  }

  /** @param {string} text Column numbers, such as "4453". An error says which move is wrong. */
  static parse(text) {
    let position = new Position();
    for (const letter of text) {
      const move = `move ${position.moves.length + 1}`;
      if (!/[1-7]/.test(letter)) throw new Error(`${move} is “${letter}”, not a column from 1 to 7`);
      if (position.over) throw new Error(`${move} comes after the end of the game`);
      if (!position.legal.includes(Number(letter) - 1)) {
        throw new Error(`${move} is in column ${letter}, which is full`);
      }
      position = position.after(Number(letter) - 1);
    }
    return position;
  }

  toString() {
    return this.moves.map((column) => column + 1).join("");
  }

  /** +1 if the first player is to move, else -1. */
  get mover() {
    return this.moves.length % 2 ? -1 : 1;
  }

  get won() {
    return this.line.length > 0;
  }

  get over() {
    return this.won || this.moves.length === CELLS;
  }

  get legal() {
    return this.over ? [] : ALL_COLUMNS.filter((column) => this.height(column) < ROWS);
  }

  /** The legal moves that make four at once. */
  get winningMoves() {
    return this.legal.filter((column) => this.#lineThrough(column).length > 0);
  }

  /** @param {number} column */
  height(column) {
    let row = 0;
    while (row < ROWS && this.cells[row * COLUMNS + column]) row++;
    return row;
  }

  /** @param {number} column Must be legal. */
  after(column) {
    const cells = this.cells.slice();
    cells[this.height(column) * COLUMNS + column] = this.mover;
    return new Position([...this.moves, column], cells, this.#lineThrough(column));
  }

  /** What a network sees: row 0 at the bottom, +1 for the player to move and -1 for the other. */
  encode() {
    return Float32Array.from(this.cells, (cell) => cell && cell * this.mover);
  }

  /**
   * The cells of a line of four or more, end to end, that a disc in `column` would complete.
   * @param {number} column
   */
  #lineThrough(column) {
    const row = this.height(column);
    /** @type {(r: number, c: number) => boolean} */
    const owns = (r, c) => c >= 0 && c < COLUMNS && this.cells[r * COLUMNS + c] === this.mover;
    for (const [up, right] of DIRECTIONS) {
      let [back, forth] = [0, 0];
      while (owns(row - (back + 1) * up, column - (back + 1) * right)) back++;
      while (owns(row + (forth + 1) * up, column + (forth + 1) * right)) forth++;
      if (back + forth >= 3) {
        const [cell, step] = [row * COLUMNS + column, up * COLUMNS + right];
        return Array.from({ length: back + forth + 1 }, (_, index) => cell + (index - back) * step);
      }
    }
    return [];
  }
}

/**
 * The first of `columns` with the highest score.
 * @param {number[]} columns
 * @param {(column: number) => number} score
 */
export function bestOf(columns, score) {
  return columns.reduce((best, column) => (score(column) > score(best) ? column : best));
}
