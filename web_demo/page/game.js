// The state of play, and every way to change it. It knows nothing of the page.

import { bestOf, Position } from "./rules.js";

/** @typedef {import("./address.js").Setup} Setup */
/** @typedef {import("./engine.js").Engine} Engine */
/** @typedef {{ ply: number, better?: number }} Mark A move that the analysis has picked out. */

// The reply waits for the visitor's disc to land. Without motion too, or a double tap would play twice.
const DROP_MS = 450;
const REPLAY_MS = 650;

/** @param {Setup} setup Whether the visitor has made a move. */
export const hasBegun = ({ position, networkStarts }) => position.moves.length > Number(networkStarts);

export class Game {
  /** @type {Setup} */
  setup = { position: new Position(), networkStarts: false, level: "network" };
  /** The position on the board: the game's own, or an earlier one during a replay. */
  shown = this.setup.position;
  /** The position whose moves are scored: `shown`, or the one before a move that had a better choice. */
  scored = this.shown;
  /** @type {number[] | null} The Q-values of `scored`, once they are known. */
  q = null;
  /** @type {Engine | null} */
  engine = null;
  stopped = false;
  /** @type {import("./analysis.js").Verdict | null} What decided the game, once that is known. */
  verdict = null;
  /** @type {number | null} A full column that the visitor has just tried. */
  refused = null;
  /** The visitor has asked for the analysis, and it has no move to show, or none yet. */
  asksForAnalysis = false;
  /** Counts what the engine was asked to do, so that a late answer can tell that it is stale. */
  #job = 0;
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

  get canUndo() {
    return hasBegun(this.setup) && !this.reviewing;
  }

  /** The move that decided the game, and the one that hastened its end. Either may be missing. */
  get marks() {
    const { verdict } = this;
    const decided = verdict?.ply !== undefined && verdict.ply !== verdict.hastening?.ply;
    return /** @type {Mark[]} */ ([decided && verdict, verdict?.hastening].filter(Boolean));
  }

  /** The mark of the last move on the board. */
  get shownMark() {
    return this.marks.find(({ ply }) => ply === this.shown.moves.length - 1);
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

  /** Shows the next marked move, as soon as it is known. */
  showAnalysis() {
    const { marks } = this;
    const next = marks[(marks.indexOf(/** @type {Mark} */ (this.shownMark)) + 1) % marks.length];
    if (next) return this.review(next.ply + 1);
    this.#endReplay();
    this.asksForAnalysis = true;
    this.page.onChange();
  }

  /** @param {Setup["level"]} level It changes only the replies that are still to come. */
  setLevel(level) {
    this.setup = { ...this.setup, level };
    if (!this.setup.position.over) this.#reply();
    this.page.onChange();
  }

  /** @param {Partial<Setup>} changes */
  change(changes) {
    this.setup = { ...this.setup, ...changes };
    this.verdict = null;
    this.#landed = new Promise((resolve) => setTimeout(resolve, DROP_MS));
    this.asksForAnalysis = false;
    this.#endReplay();
    this.#show(this.setup.position);
    this.#reply();
  }

  /** @param {Engine | null} engine Null stops play. */
  use(engine) {
    this.engine?.cancel();
    this.engine = engine;
    this.stopped = engine === null;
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
    this.asksForAnalysis = false;
    const past = count < position.moves.length && position.moves.length > 0;
    this.#show(past ? Position.from(position.moves.slice(0, Math.max(0, count))) : position);
  }

  /** @param {Position} position */
  async #show(position, wantsHint = false) {
    const { engine } = this;
    this.shown = position;
    const hadBetter = this.shownMark?.better !== undefined;
    const scored = hadBetter ? Position.from(position.moves.slice(0, -1)) : position;
    this.scored = scored;
    this.q = null;
    this.refused = null;
    this.#wantsHint = wantsHint;
    this.page.onChange();
    if (!engine || scored.over) return;
    const q = await this.#answer(engine, engine.evaluate(scored));
    if (q === null || this.scored !== scored) return;
    this.q = q;
    this.page.onChange();
  }

  async #reply() {
    const { engine } = this;
    const { position, level } = this.setup;
    const job = ++this.#job;
    if (!engine) return;
    engine.cancel();
    if (position.over) return this.#analyse(engine);
    if (this.isVisitors(position.moves.length)) return;
    const [column] = await Promise.all([this.#answer(engine, engine.move(position, level)), this.#landed]);
    if (column === null || this.#job !== job) return;
    const { reviewing } = this;
    this.setup = { ...this.setup, position: position.after(column) };
    if (reviewing) this.page.onChange();
    else this.#show(this.setup.position);
    if (this.setup.position.over) this.#analyse(engine);
  }

  /** @param {Engine} engine */
  async #analyse(engine) {
    if (this.verdict) return; // It is exact, so another model would find the same.
    const job = this.#job;
    const verdict = await this.#answer(engine, engine.analyse(this.setup.position));
    if (verdict === null || this.#job !== job) return;
    this.verdict = verdict;
    if (this.asksForAnalysis) this.showAnalysis();
    else this.#show(this.shown);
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
