// What the visitor states. A control appears when its value is first asked for, and the address keeps
// the values, so that a shared link works at once.

import { byId, element, guarded, note, Question } from "./dom.js";

/**
 * A setting with no `usual` value is a question, which has to be answered.
 * @typedef {{ label: string, usual?: string, help?: string, options?: Record<string, string> }} Setting
 */

/** @type {Map<string, HTMLInputElement | HTMLSelectElement>} */
const controls = new Map();
const changes = new EventTarget();

/** @param {string} key @param {Setting} setting */
function addControl(key, { label, usual, help, options }) {
  const control = options ? element("select") : element("input", { autocomplete: "off" });
  if (options && usual === undefined) control.append(new Option("Choose…", ""));
  for (const [value, text] of Object.entries(options ?? {})) control.append(new Option(text, value));
  const linked = new URLSearchParams(location.hash.slice(1)).get(key);
  control.value = linked !== null && (!options || Object.hasOwn(options, linked)) ? linked : (usual ?? "");
  control.required = true;
  control.onchange = () => {
    const all = new URLSearchParams(location.hash.slice(1));
    all.set(key, control.value);
    history.replaceState(null, "", `#${all}`);
    changes.dispatchEvent(new Event("change"));
  };
  const row = element("div", {}, element("label", {}, label, control), help ? note(help) : "");
  byId(usual === undefined ? "questions" : "settings").append(row);
  controls.set(key, control);
  return control;
}

/** Gives "" for a question that has no answer yet. @param {string} key @param {Setting} setting */
export function stated(key, setting) {
  const control = controls.get(key) ?? addControl(key, setting);
  control.closest("div")?.removeAttribute("hidden");
  return control.value.trim();
}

/** Hides a setting until its value is asked for again. @param {string} key */
export function withdraw(key) {
  controls.get(key)?.closest("div")?.setAttribute("hidden", "");
}

/** @param {string} text @param {string} label @param {number} least @param {number} most */
export function wholeNumber(text, label, least, most) {
  const value = Number(text);
  if (text && Number.isInteger(value) && value >= least && value <= most) return value;
  throw new Question(`State “${label}” as a whole number from ${least} to ${most}.`);
}

/** @param {() => unknown} action */
export function whenRestated(action) {
  changes.addEventListener("change", guarded(action));
}

// Another link to the same page may state other values.
addEventListener("hashchange", () => location.reload());
