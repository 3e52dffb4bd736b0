// A game as the fragment of the page's address: #moves=4453&first=network&level=search

import { Position } from "./rules.js";

/** @typedef {"easy" | "network" | "search"} Level */
/** @typedef {{ position: Position, networkStarts: boolean, level: Level }} Setup */

const STARTERS = ["you", "network"];
const LEVELS = ["easy", "network", "search"];
const FIELDS = ["moves", "first", "level"];

/**
 * @param {string} hash
 * @returns {Setup} Or throws an error that says what is wrong.
 */
export function readAddress(hash) {
  const { moves = "", first = "you", level = "network" } = readFields(hash);
  if (!STARTERS.includes(first)) throw new Error("“first” must be you or network");
  if (!LEVELS.includes(level)) throw new Error("“level” must be easy, network or search");
  return {
    position: Position.parse(moves),
    networkStarts: first === "network",
    level: /** @type {Level} */ (level),
  };
}

/** @param {Setup} setup */
export function writeAddress({ position, networkStarts, level }) {
  const fields = [
    position.moves.length > 0 && `moves=${position}`,
    networkStarts && "first=network",
    level !== "network" && `level=${level}`,
  ].filter(Boolean);
  return fields.length ? `#${fields.join("&")}` : "";
}

/**
 * Fields that other sites add, such as utm_source, are left out. One that may be ours, cut or mistyped,
 * is an error, since the game would be another without it.
 * @param {string} hash
 */
function readFields(hash) {
  /** @type {Record<string, string | undefined>} */
  const fields = {};
  const others = [];
  for (const part of repair(hash)
    .split(/[#&?;]/)
    .filter(Boolean)) {
    const [, name, value = ""] = part.replace(/^move=|^(?=\d+$)/, "moves=").match(/([^=]*)=?(.*)/s) ?? [];
    if (!FIELDS.includes(name)) others.push({ name, value });
    else if ((fields[name] ?? value) !== value) throw new Error(`“${name}” is given twice`);
    else fields[name] = value;
  }
  const doubtful = others.find(
    ({ value }) =>
      !value || [...STARTERS, ...LEVELS].includes(value) || (/^\d+$/.test(value) && !fields.moves),
  );
  if (doubtful) throw new Error(`“${doubtful.name}” is not moves, first or level, so it may be cut short`);
  return fields;
}

/** @param {string} hash Undoes the escapes and the punctuation that mail and chat programs add. */
function repair(hash) {
  const escapes = /%(?:25)*([2-7][\da-f])/gi;
  return hash
    .replace(escapes, (_, code) => String.fromCharCode(Number.parseInt(code, 16)))
    .toLowerCase()
    .replace(/&(?:amp;|#0*38;|#x26;)+/g, "&")
    .replace(/ |[,:!)\]>"'/]*\.?$/g, "");
}
