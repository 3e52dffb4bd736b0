// A game as the fragment of the page's address: #moves=4453&first=network&level=search

import { Position } from "./rules.js";

/** @typedef {"easy" | "network" | "search"} Level */
/** @typedef {{ position: Position, networkStarts: boolean, level: Level }} Setup */

const STARTERS = ["you", "network"];
const LEVELS = ["easy", "network", "search"];
const FIELDS = ["moves", "first", "level"];
const ENDINGS = [
  "moves=",
  ...STARTERS.map((each) => `first=${each}`),
  ...LEVELS.map((each) => `level=${each}`),
  "amp;",
];

/**
 * @param {string} hash
 * @returns {Setup & { cut: boolean }} Or throws an error that says what is wrong.
 */
export function readAddress(hash) {
  const { text, cut } = trim(unescapeAll(hash));
  const { moves = "", first, level = "network" } = readFields(text);
  if (first !== undefined && !STARTERS.includes(first)) throw new Error("“first” must be you or network");
  if (!LEVELS.includes(level)) throw new Error("“level” must be easy, network or search");
  const position = Position.parse(moves);
  // Where the starter may have been cut off, it is the one who leaves the visitor to move. A level
  // is written after the starter, so a link that has one never named a starter.
  const guess = cut && !text.includes("level=") && !position.over && position.moves.length % 2 === 1;
  return {
    position,
    networkStarts: first === undefined ? guess : first === "network",
    level: /** @type {Level} */ (level),
    cut,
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
 * Fields that other sites add, such as utm_source, are left out. One that may be ours, but mistyped,
 * is an error, since the game would be another without it.
 * @param {string} text
 */
function readFields(text) {
  /** @type {Record<string, string | undefined>} */
  const fields = {};
  const others = [];
  for (const part of text.split(/[#&?;]/).filter(Boolean)) {
    const [, name, value = ""] = part.replace(/^move=|^(?=\d+$)/, "moves=").match(/([^=]*)=?(.*)/s) ?? [];
    if (!FIELDS.includes(name)) others.push({ name, value });
    else if ((fields[name] ?? value) !== value) throw new Error(`“${name}” is given twice`);
    else fields[name] = value;
  }
  const doubtful = others.find(
    ({ value }) =>
      !value || [...STARTERS, ...LEVELS].includes(value) || (/^\d+$/.test(value) && !fields.moves),
  );
  if (doubtful) throw new Error(`“${doubtful.name}” is not moves, first or level`);
  return fields;
}

/** @param {string} hash Undoes the escapes and the line breaks that mail and chat programs add. */
function unescapeAll(hash) {
  const decode = (/** @type {string} */ escapes) =>
    new TextDecoder().decode(
      Uint8Array.from(escapes.split("%").slice(1), (code) => Number.parseInt(code, 16)),
    );
  return hash
    .replace(/%(?:25)+(?=[\da-f]{2})/gi, "%")
    .replace(/(?:%[\da-f]{2})+/gi, decode)
    .normalize("NFKC")
    .toLowerCase()
    .replace(/&(?:amp;|#0*38;|#x26;)+/g, "&")
    .replace(/&(?:[lr][sd]quo|[lg]t|quot|apos|nbsp|#\d+|#x[\da-f]+);|[\s\p{Cf}]/gu, "");
}

/**
 * Drops the punctuation of the sentence around a link. A link that ends in an ellipsis, a separator or half a
 * field has been cut short: that field is completed where only one value fits, and else dropped.
 * @param {string} link
 */
function trim(link) {
  const tail = /** @type {RegExpExecArray} */ (/(?:%[\da-f]?)?[^\p{L}\p{N}]*$/u.exec(link));
  const text = link.slice(0, tail.index);
  const start = text.search(/[^#&?;]*$/);
  const last = text.slice(start);
  const fitting = last ? ENDINGS.filter((ending) => ending.startsWith(last) && ending !== last) : [];
  if (fitting.length === 0) return { text, cut: /[&%]|\.\./.test(tail[0]) };
  return {
    text: text.slice(0, start) + (fitting.length === 1 && last.includes("=") ? fitting[0] : ""),
    cut: true,
  };
}
