// Connects the game to the page: the controls, the keys and the address.

import { readAddress, writeAddress } from "./address.js";
import { createAnalysisView } from "./analysis-view.js";
import { createBoardView } from "./board-view.js";
import { byId, notify, setEnabled, setText } from "./dom.js";
import { Game } from "./game.js";
import { createLogView } from "./log-view.js";
import { Models } from "./models.js";
import { Position } from "./rules.js";
import { drawStatus } from "./status-view.js";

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
let showsValues = false;
let address = "";
let visitorsMoves = 0;

function draw() {
  const { setup } = game;
  drawBoard(showsValues);
  drawStatus(game);
  drawLog();
  drawAnalysis();
  byId("restore").hidden = !game.abandoned;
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
  }
  // A notice has been read once the visitor plays on.
  const made = setup.position.moves.filter((_, ply) => game.isVisitors(ply)).length;
  if (made !== visitorsMoves) notify("");
  visitorsMoves = made;
}

function openAddress() {
  try {
    game.replace(readAddress(location.hash));
    notify("");
  } catch (error) {
    game.replace(readAddress(""));
    notify(`This link is not a valid game: ${/** @type {Error} */ (error).message}. Here is a new one.`);
  }
  history.replaceState(null, "", address || location.pathname + location.search);
}

/** @param {boolean} networkStarts */
function newGame(networkStarts) {
  if (game.begun) history.pushState(null, ""); // The Back button then brings the old game back.
  notify("");
  game.replace({ position: new Position(), networkStarts });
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
byId("restore").onclick = () => game.abandoned && game.replace(game.abandoned);
byId("undo").onclick = () => game.undo();
byId("hint").onclick = () => game.askForHint();
byId("values").onclick = () => {
  showsValues = !showsValues;
  draw();
};
byId("copy-link").onclick = copyLink;
byId("dismiss").onclick = () => notify("");
byId("pick-file").onclick = () => picker.click();
picker.onchange = () => {
  if (picker.files?.length) models.loadOwnFile(picker.files[0]);
  picker.value = ""; // The same file can then be picked again after it has changed.
};
settings.onchange = ({ target }) => {
  if (/** @type {HTMLInputElement} */ (target).name === "level") game.change({ level: settings.level.value });
  else newGame(settings.first.value === "network");
};

addEventListener("hashchange", openAddress);
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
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
openAddress();
models.loadSiteModel();
