// Connects the game to the page: the controls, the keys and the address.

import { readAddress, writeAddress } from "./address.js";
import { createAnalysisView } from "./analysis-view.js";
import { createBoardView } from "./board-view.js";
import { byId, notify, setEnabled, setText } from "./dom.js";
import { Game, hasBegun } from "./game.js";
import { createGamesView } from "./games-view.js";
import { guardInput } from "./input.js";
import { followGame, forgetGame, leftGames, nameOf } from "./left-games.js";
import { createLogView } from "./log-view.js";
import { Models } from "./models.js";
import { Position } from "./rules.js";
import { drawStatus } from "./status-view.js";

/** @typedef {import("./address.js").Setup} Setup */

const LEVEL_NOTES = {
  easy: "The network, with random moves mixed in.",
  network: "The network alone, with no look-ahead.",
  search: "The network looks ahead for up to a second.",
};

const settings = /** @type {HTMLFormElement} */ (byId("settings"));
const picker = /** @type {HTMLInputElement} */ (byId("own-file"));
/** @type {Game} */
const game = new Game({ onChange: draw, onError: (error) => models.stop(error) });
const models = new Models(game);
const drawBoard = createBoardView(game);
const drawLog = createLogView(game);
const drawAnalysis = createAnalysisView(game);
const drawGames = createGamesView(goBackTo);
let showsValues = false;
/** @type {string | undefined} */
let address;
let visitorsMoves = 0;
let wasReviewing = false;

function draw() {
  const { setup } = game;
  drawBoard(showsValues);
  drawStatus(game);
  drawLog();
  drawAnalysis();
  setEnabled(byId("undo"), game.canUndo);
  setEnabled(byId("hint"), game.canPlay);
  byId("values").setAttribute("aria-pressed", String(showsValues));
  byId("play").classList.toggle("shows-values", showsValues);
  settings.first.value = setup.networkStarts ? "network" : "you";
  settings.level.value = setup.level;
  setText(byId("level-note"), LEVEL_NOTES[setup.level]);
  // Only when the game has changed: a link that was just pasted may still be waiting for its event.
  if (address !== writeAddress(setup)) {
    address = writeAddress(setup);
    history.replaceState(null, "", address || location.pathname + location.search);
    followGame(setup);
    drawGames();
  }
  // A notice has been read once the visitor plays on, or starts to look back.
  const made = setup.position.moves.filter((_, ply) => game.isVisitors(ply)).length;
  if (made !== visitorsMoves || (game.reviewing && !wasReviewing)) notify("");
  [visitorsMoves, wasReviewing] = [made, game.reviewing];
}

/**
 * Opens another game, and offers the way back to the one that it replaces.
 * @param {Setup} setup
 */
function openGame(setup, remark = "") {
  const [before, wasOffered] = [nameOf(game.setup), !byId("restore").hidden];
  game.change(setup);
  const [latest] = leftGames();
  notify(remark, { wayBack: latest !== undefined && (wasOffered || nameOf(latest) === before) });
}

function openAddress() {
  try {
    const { cut, ...setup } = readAddress(location.hash);
    const starter = setup.networkStarts ? "the network" : "you";
    openGame(
      setup,
      cut ? `This link looks cut short. It has opened with ${starter} as the first player.` : "",
    );
  } catch (error) {
    const reason = /** @type {Error} */ (error).message;
    openGame(readAddress(""), `This link is not a valid game: ${reason}. Here is a new one.`);
  }
  history.replaceState(null, "", address || location.pathname + location.search);
}

/** @param {boolean} networkStarts */
function newGame(networkStarts) {
  if (hasBegun(game.setup)) history.pushState(null, ""); // The Back button then brings the old game back.
  openGame({ ...game.setup, position: new Position(), networkStarts });
}

/** @param {Setup} setup */
function goBackTo(setup) {
  game.change(setup);
  notify("");
  byId("play").scrollIntoView({ block: "nearest" });
}

function undo() {
  // Taking back a move does not leave a game, unless the game was finished.
  if (game.canUndo && !game.setup.position.over) forgetGame();
  game.undo();
}

async function copyLink() {
  try {
    await navigator.clipboard.writeText(location.href);
    notify("The link to this game has been copied.", { brief: true });
  } catch {
    notify(`Copy this link: ${location.href}`);
  }
}

byId("new-game").onclick = () => newGame(game.setup.networkStarts);
byId("restore").onclick = () => goBackTo(leftGames()[0]);
byId("undo").onclick = undo;
byId("hint").onclick = () => game.askForHint();
byId("values").onclick = () => {
  showsValues = !showsValues;
  draw();
};
byId("copy-link").onclick = copyLink;
byId("dismiss").onclick = () => notify("");
byId("pick-file").onclick = byId("problem-pick-file").onclick = () => picker.click();
picker.onchange = () => {
  if (picker.files?.length) models.loadOwnFile(picker.files[0]);
  picker.value = ""; // The same file can then be picked again after it has changed.
};
settings.onchange = ({ target }) => {
  if (/** @type {HTMLInputElement} */ (target).name === "level") game.setLevel(settings.level.value);
  else newGame(settings.first.value === "network");
};

addEventListener("hashchange", openAddress);
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (byId("games").hasAttribute("open")) return;
  // The code covers layouts such as AZERTY, where a digit needs Shift.
  const digit = /^[1-7]$/.exec(event.key)?.[0] ?? /^Digit([1-7])$/.exec(event.code)?.[1];
  if (digit) game.play(Number(digit) - 1);
});
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  byId("drop-zone").hidden = false;
});
byId("drop-zone").ondragleave = () => {
  byId("drop-zone").hidden = true;
};
document.addEventListener("drop", (event) => {
  event.preventDefault();
  byId("drop-zone").hidden = true;
  if (event.dataTransfer?.files.length) models.loadOwnFile(event.dataTransfer.files[0]);
});

// A link with "?" where "#" belongs.
if (!location.hash && /^\?(.*&)?moves?=/i.test(location.search)) {
  history.replaceState(null, "", `${location.pathname}#${location.search.slice(1)}`);
}
guardInput();
openAddress();
models.start();
