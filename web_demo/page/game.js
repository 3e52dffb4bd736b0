// The state of play, and every way to change it. It knows nothing of the page.

import { bestOf, Position } from "./rules.js";

/** @typedef {import("./address.js").Setup} Setup */
/** @typedef {import("./engine.js").Engine} Engine */

// The reply waits for the visitor's disc to land. Without motion too, or a double tap would play twice.
const DROP_MS = 450;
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
  /** @type {import("./analysis.js").Verdict | null} What decided the game, once that is known. */
  verdict = null;
  /** @type {number | null} A full column that the visitor has just tried. */
  refused = null;
  /** @type {Setup | null} The unfinished game that a new one replaced. */
  abandoned = null;
  /** @type {Promise<unknown> | undefined} */
  #landed;
  #wantsHint = false;
  /** @type {ReturnType<typeof setInterval> | undefined} */
  #replayTimer;

  /** @param {{ onChange(): void, onError(error: Error): void }} page */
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

  /** Whether the visitor has made a move. */
  get begun() {
    return this.setup.position.moves.length > Number(this.setup.networkStarts);
  }

  get canUndo() {
    return this.begun && !this.reviewing;
  }

  /** The verdict, while the board shows the move that it is about. */
  get shownVerdict() {
    return this.verdict?.ply === this.shown.moves.length - 1 ? this.verdict : null;
  }

  /** The network's choice for the visitor, if they asked for it. */
  get hint() {
    const { q } = this;
    return this.#wantsHint && this.canPlay && q ? bestOf(this.shown.legal, (column) => q[column]) : null;
  }

  /** @param {number} column */
  play(column) {
    if (!this.canPlay) return;
    if (this.shown.legal.includes(column)) return this.change({ position: this.shown.after(column) });
    this.refused = column;
    this.page.onChange();
  }

  /** Takes back the visitor's last move, and the reply to it. */
  undo() {
    const { moves } = this.setup.position;
    const count = this.isVisitors(moves.length - 1) ? 1 : 2;
    if (this.canUndo) this.change({ position: Position.from(moves.slice(0, -count)) });
  }

  askForHint() {
    this.#wantsHint = this.canPlay;
    this.refused = null;
    this.page.onChange();
  }

  /** @param {Partial<Setup>} changes They make it another game. */
  replace(changes) {
    const left = this.begun && !this.setup.position.over ? this.setup : this.abandoned;
    this.abandoned = `${left?.position}` === `${changes.position}` ? null : left;
    this.change(changes);
  }

  /** @param {Partial<Setup>} changes */
  change(changes) {
    this.setup = { ...this.setup, ...changes };
    this.verdict = null;
    this.#landed = new Promise((resolve) => setTimeout(resolve, DROP_MS));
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
    this.refused = null;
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
    if (!engine) return;
    if (position.over) return this.#analyse(engine);
    if (this.isVisitors(position.moves.length)) return;
    const [column] = await Promise.all([this.#answer(engine, engine.move(position, level)), this.#landed]);
    if (column === null || this.setup !== setup) return;
    const { reviewing } = this;
    this.setup = { ...setup, position: position.after(column) };
    if (reviewing) this.page.onChange();
    else this.#show(this.setup.position);
    if (this.setup.position.over) this.#analyse(engine);
  }

  /** @param {Engine} engine */
  async #analyse(engine) {
    const { setup } = this;
    const verdict = await this.#answer(engine, engine.analyse(setup.position));
    if (this.setup !== setup) return;
    this.verdict = verdict;
    this.page.onChange();
  }

  /**
   * Gives null if the engine failed or has been replaced.
   * @template T
   * @param {Engine} engine
   * @param {Promise<T>} question
   */
  async #answer(engine, question) {
    try {
      const answer = await question;
      return this.engine === engine ? answer : null;
    } catch (error) {
      if (this.engine === engine) this.page.onError(/** @type {Error} */ (error));
      return null;
    }
  }
}
