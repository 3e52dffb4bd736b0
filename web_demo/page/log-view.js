// The move log and the replay buttons.

import { byId, fromTemplate, setEnabled, setText } from "./dom.js";

/** @param {import("./game.js").Game} game */
export function createLogView(game) {
  const log = byId("log");
  /** @type {HTMLElement[]} */
  const chips = [];
  const step = (/** @type {number} */ by) => game.review(game.shown.moves.length + by);

  byId("to-start").onclick = () => game.review(0);
  byId("back").onclick = () => step(-1);
  byId("replay").onclick = () => game.toggleReplay();
  byId("forward").onclick = () => step(1);
  byId("to-end").onclick = byId("resume").onclick = () => game.review(Number.POSITIVE_INFINITY);
  log.onkeydown = ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!by) return;
    step(by);
    chips[Math.max(0, game.shown.moves.length - 1)].focus({ preventScroll: true }); // The board stays in view.
  };

  return () => {
    const { moves } = game.setup.position;
    const count = game.shown.moves.length;
    while (chips.length > moves.length) chips.pop()?.parentElement?.remove();
    for (const [ply, column] of moves.entries()) {
      chips[ply] ??= /** @type {HTMLElement} */ (log.appendChild(fromTemplate("move-template")).firstChild);
      const chip = chips[ply];
      const who = game.isVisitors(ply) ? "you" : "network";
      setText(chip, String(column + 1));
      const mark = game.marks.find((each) => each.ply === ply && each.better !== undefined);
      const label = `Move ${ply + 1}: ${who}, column ${column + 1}`;
      chip.className = `chip ${who}`;
      chip.classList.toggle("later", ply >= count);
      if (mark) chip.classList.add(mark === game.verdict ? "decisive" : "hastening");
      const remark = mark === game.verdict ? "the decisive mistake" : "which lost sooner";
      chip.setAttribute("aria-label", mark ? `${label}, ${remark}` : label);
      chip.setAttribute("aria-current", String(ply === count - 1));
      chip.tabIndex = ply === Math.max(0, count - 1) ? 0 : -1; // One tab stop; the arrows do the rest.
      chip.onclick = () => {
        game.review(ply + 1);
        byId("play").scrollIntoView({ block: "nearest" }); // On a phone the log is below the board.
      };
    }
    byId("no-moves").hidden = moves.length > 0;
    log.hidden = moves.length === 0;
    for (const id of ["to-start", "back"]) setEnabled(byId(id), count > 0);
    for (const id of ["forward", "to-end"]) setEnabled(byId(id), game.reviewing);
    setEnabled(byId("replay"), moves.length > 0);
    byId("replay").setAttribute("aria-label", game.replaying ? "Pause the replay" : "Replay the game");
    byId("replay-icon").setAttribute("href", game.replaying ? "#pause-icon" : "#play-icon");
  };
}
