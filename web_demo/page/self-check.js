// Runs the boards whose outputs were stored when the site was built.

import { Position } from "./rules.js";

const TIMED_RUNS = 20;

/**
 * Throws if an output is off. Gives the largest difference from each source, and the time for one board.
 * @param {import("./network.js").Network} network
 * @param {import("./site.js").Manifest["check"]} check
 */
export async function selfCheck(network, { games, expected }) {
  const positions = games.map(Position.parse);
  /** @type {number[]} */
  const got = [];
  for (const position of positions) got.push(...(await network(position)));

  const matches = expected.map(({ source, atol, rtol, q }) => {
    const stored = q.flat();
    // Nothing is stored for a full column.
    const errors = got.map((value, index) => (stored[index] === null ? 0 : Math.abs(value - stored[index])));
    const error = Math.max(...errors);
    if (!errors.every((each, index) => each <= atol + rtol * Math.abs(stored[index] ?? 0))) {
      const mismatch = new Error(
        `The self-check failed: in this browser the Q-values differ from those that ${source} gave ` +
          `by up to ${error.toPrecision(2)}, where about ${atol.toPrecision(1)} is allowed. ` +
          "Try another browser. If this is your site, build it again and upload every file.",
      );
      throw Object.assign(mismatch, { name: "SelfCheckError" });
    }
    return { source, error };
  });

  // Browsers blur their clocks, so one run is too short to time.
  const start = performance.now();
  for (let run = 0; run < TIMED_RUNS; run++) await network(positions[run % positions.length]);
  return { boards: games.length, matches, milliseconds: (performance.now() - start) / TIMED_RUNS };
}
