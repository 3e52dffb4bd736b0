// Text that outlives a reload, and ends with the tab. Blocking cookies blocks this storage too, and a full one
// refuses more, so the page works on from memory.

/** @type {Map<string, string>} */
const unsaved = new Map();
/** @param {string} name */
const keyOf = (name) => `qship ${name} ${location.pathname}`;

/** @param {string} name */
export function recall(name) {
  try {
    return unsaved.get(name) ?? sessionStorage.getItem(keyOf(name)) ?? "";
  } catch {
    return "";
  }
}

/**
 * @param {string} name
 * @param {string} text
 */
export function remember(name, text) {
  try {
    sessionStorage.removeItem(keyOf(name)); // Older text must not stand in for what does not fit.
    sessionStorage.setItem(keyOf(name), text);
    unsaved.delete(name);
  } catch {
    unsaved.set(name, text);
  }
}
