// A game as the fragment of the page's address: #moves=4453&first=network&level=search

import { Position } from "./rules.js";

/** @typedef {"easy" | "network" | "search"} Level */
/** @typedef {{ position: Position, networkStarts: boolean, level: Level }} Setup */

const LEVELS = ["easy", "network", "search"];

/**
 * @param {string} hash
 * @returns {Setup} Or throws an error that says what is wrong.
 */
export function readAddress(hash) {
  const fields = new URLSearchParams(hash.replace(/^#/, ""));
  const first = fields.get("first") ?? "you";
  const level = fields.get("level") ?? "network";
  if (first !== "you" && first !== "network") throw new Error("“first” must be you or network");
  if (!LEVELS.includes(level)) throw new Error("“level” must be easy, network or search");
  return {
    position: Position.parse(fields.get("moves") ?? ""),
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
