// The state of play, and every way to change it. It knows nothing of the page.

import { bestOf, Position } from "./rules.js";

/** @typedef {import("./address.js").Setup} Setup */
/** @typedef {import("./engine.js").Engine} Engine */

const DROP_MS = 450; // The reply waits for the visitor's disc to land.
const REPLAY_MS = 650;

export class Game {
  /** @type {Setup} Replaced whole on every change, so a late answer can tell that it is stale. */
  setup = { position: new Position(), networkStarts: false, level: "network" };
  /** The position on the board: the game's own, or an earlier one during a replay. */
  shown = this.setup.position;
  /** @type {number[] | null} The Q-values of `shown`, once they are known. */
  q = null;
  /** @type {Engine | null} */
  engine = null;
  stopped = false;
  #wantsHint = false;
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #replayTimer;

  /** @param {{ onChange(): void, onError(error: unknown): void, animates(): boolean }} page */
  constructor(page) {
    this.page = page;
  }

  /** @param {number} ply The number of moves before this one. */
  isVisitors(ply) {
    return ply % 2 === Number(this.setup.networkStarts);
  }

  get reviewing() {
    return this.shown !== this.setup.position;
  }

  get replaying() {
    return this.#replayTimer !== undefined;
  }

  get canPlay() {
    return !this.stopped && !this.reviewing && !this.shown.over && this.isVisitors(this.shown.moves.length);
  }

  get canUndo() {
    return this.setup.position.moves.length > Number(this.setup.networkStarts);
  }

  /** The network's choice for the visitor, if they asked for it. */
  get hint() {
    const { q } = this;
    return this.#wantsHint && this.canPlay && q ? bestOf(this.shown.legal, (column) => q[column]) : null;
  }

  /** @param {number} column */
  play(column) {
    if (this.canPlay && this.shown.legal.includes(column))
      this.change({ position: this.shown.after(column) });
  }

  /** Takes back the visitor's last move, and the reply to it. */
  undo() {
    const { moves } = this.setup.position;
    const count = this.isVisitors(moves.length - 1) ? 1 : 2;
    if (this.canUndo) this.change({ position: Position.from(moves.slice(0, -count)) });
  }

  askForHint() {
    this.#wantsHint = this.canPlay;
    this.page.onChange();
  }

  /** @param {Partial<Setup>} changes */
  change(changes) {
    this.setup = { ...this.setup, ...changes };
    this.engine?.cancel();
    this.#endReplay();
    this.#show(this.setup.position);
    this.#reply();
  }

  /** @param {Engine | null} engine Null stops play. */
  use(engine) {
    this.engine?.cancel();
    this.engine = engine;
    this.stopped = engine === null;
    this.setup = { ...this.setup };
    this.#show(this.shown, this.#wantsHint);
    this.#reply();
  }

  /** @param {number} count Shows the board after this many moves. */
  review(count) {
    this.#endReplay();
    this.#showAfter(count);
  }

  toggleReplay() {
    if (this.replaying) return this.review(this.shown.moves.length);
    if (this.setup.position.moves.length === 0) return;
    this.#replayTimer = setInterval(() => {
      const count = this.shown.moves.length + 1;
      if (count >= this.setup.position.moves.length) this.#endReplay();
      this.#showAfter(count);
    }, REPLAY_MS);
    this.#showAfter(this.reviewing ? this.shown.moves.length : 0);
  }

  #endReplay() {
    clearInterval(this.#replayTimer);
    this.#replayTimer = undefined;
  }

  /** @param {number} count */
  #showAfter(count) {
    const { position } = this.setup;
    const past = count < position.moves.length && position.moves.length > 0;
    this.#show(past ? Position.from(position.moves.slice(0, Math.max(0, count))) : position);
  }

  /** @param {Position} position */
  async #show(position, wantsHint = false) {
    const { engine } = this;
    this.shown = position;
    this.q = null;
    this.#wantsHint = wantsHint;
    this.page.onChange();
    if (!engine || position.over) return;
    const q = await this.#answer(engine, engine.evaluate(position));
    if (q === null || this.shown !== position) return;
    this.q = q;
    this.page.onChange();
  }

  async #reply() {
    const { setup, engine } = this;
    const { position, level } = setup;
    if (!engine || position.over || this.isVisitors(position.moves.length)) return;
    const pause = new Promise((resolve) => setTimeout(resolve, this.page.animates() ? DROP_MS : 0));
    const [column] = await Promise.all([this.#answer(engine, engine.move(position, level)), pause]);
    if (column === null || this.setup !== setup) return;
    const { reviewing } = this;
    this.setup = { ...setup, position: position.after(column) };
    if (reviewing) this.page.onChange();
    else this.#show(this.setup.position);
  }

  /**
   * Null if the engine failed or has been replaced.
   * @template T
   * @param {Engine} engine
   * @param {Promise<T>} question
   */
  async #answer(engine, question) {
    try {
      const answer = await question;
      return this.engine === engine ? answer : null;
    } catch (error) {
      if (this.engine === engine) this.page.onError(error);
      return null;
    }
  }
}
