// One gesture is one action, and the keyboard never loses its place. These rules hold for every control.

const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PX = 40;
const CONTROLS = "button, input";
const TOGGLES = "#values, #replay, #analyse"; // A second tap would take back the first.
const STEPS = "#back, #forward"; // Holding Enter on them runs through a game.

export function guardInput() {
  ignoreSecondTaps();
  ignoreHeldKeys();
  handOnFocus();
}

/** A tap may scroll the page or hide its own control. The second half of a double tap then hits another. */
function ignoreSecondTaps() {
  /** @type {{ control: Element, x: number, y: number, time: number } | null} */
  let first = null;

  /** @param {MouseEvent} event */
  function check(event) {
    if (event.detail === 0) return; // The keyboard made this click.
    const { clientX: x, clientY: y, timeStamp: time } = event;
    const control = /** @type {Element} */ (event.target).closest(CONTROLS);
    const stray =
      first !== null &&
      time - first.time < DOUBLE_TAP_MS &&
      Math.hypot(x - first.x, y - first.y) < DOUBLE_TAP_PX &&
      control !== first.control &&
      !first.control.contains(document.elementFromPoint(first.x, first.y));
    if (stray || (event.detail > 1 && control === first?.control && control?.matches(TOGGLES))) {
      event.preventDefault();
      event.stopPropagation();
    } else if (event.type === "click") first = control && { control, x, y, time };
  }
  addEventListener("mousedown", check, { capture: true }); // It would move the focus, or select text.
  addEventListener("click", check, { capture: true });
}

function ignoreHeldKeys() {
  document.addEventListener("keydown", (event) => {
    const target = /** @type {Element} */ (event.target);
    const presses = event.key === "Enter" && !target.matches(STEPS);
    const chooses = event.key.startsWith("Arrow") && target.matches("[type=radio]");
    if (event.repeat && (presses || chooses)) event.preventDefault();
  });
}

/** A control that goes away hands the focus to the one that its `data-heir` names, or else to the board. */
function handOnFocus() {
  const isShown = (/** @type {Element | null} */ element) => Boolean(element?.getClientRects().length);
  /** @type {HTMLElement | null} */
  let focused = null;
  addEventListener("focusin", ({ target }) => {
    focused = /** @type {HTMLElement} */ (target);
  });
  addEventListener("focusout", () => {
    if (isShown(focused)) focused = null;
  });
  new MutationObserver(() => {
    if (!focused || isShown(focused)) return;
    const heir = document.getElementById(focused.dataset.heir ?? "");
    const middle = /** @type {HTMLElement} */ (document.querySelector(".column:nth-child(4)"));
    (heir && isShown(heir) ? heir : middle).focus({ preventScroll: true });
  }).observe(document.body, { subtree: true, attributeFilter: ["hidden", "open"] });
}
