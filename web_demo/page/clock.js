// The time limit for a long job in the worker.

const LISTEN_EVERY_MS = 30;

/**
 * @param {number} milliseconds
 * @param {() => boolean} isWanted False once the game has moved on.
 * @returns {(share: number) => Promise<boolean>} Whether less than this share of the time is gone.
 */
export function startClock(milliseconds, isWanted) {
  const start = performance.now();
  let listened = start;
  return async (share) => {
    if (performance.now() - listened > LISTEN_EVERY_MS) {
      await readMessages();
      listened = performance.now();
    }
    return isWanted() && performance.now() - start < share * milliseconds;
  };
}

/** A timer would do too, but browsers make it wait 4 ms. */
async function readMessages() {
  const { port1, port2 } = new MessageChannel();
  await new Promise((resolve) => {
    port1.onmessage = resolve;
    port2.postMessage(null);
  });
  port1.close();
}
