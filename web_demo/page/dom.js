// Small helpers for the views. Text always goes in as text, never as markup.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Leaves the same text alone, so that screen readers do not say it twice.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Unlike `disabled`, this lets a button keep the keyboard's focus.
 * @param {Element} button
 * @param {boolean} enabled
 */
export function setEnabled(button, enabled) {
  button.setAttribute("aria-disabled", String(!enabled));
}

/** @param {string} id It names a `template` element. */
export function fromTemplate(id) {
  const { content } = /** @type {HTMLTemplateElement} */ (byId(id));
  return /** @type {HTMLElement} */ (content.firstElementChild?.cloneNode(true));
}

const BRIEF_MS = 5000;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let noticeTimer;

/**
 * Good news is `brief`; a problem stays until dismissed. `wayBack` adds the button for the game just left.
 * @param {string} text Empty to hide the notice.
 */
export function notify(text, { brief = false, wayBack = false } = {}) {
  clearTimeout(noticeTimer);
  if (brief) noticeTimer = setTimeout(notify, BRIEF_MS, "");
  setText(byId("notice-text"), text);
  byId("restore").hidden = !wayBack;
  byId("notice").hidden = !text && !wayBack;
}
