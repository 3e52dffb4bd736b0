// The network speeds up the solver: wherever that does not finish at once, the network says which move to
// try first. A poor network makes a proof slow, and never wrong.

import { reaches, remember } from "./solver.js";

const QUICK_NODES = 8000;

/**
 * Whether the player to move can score `target`, in the terms of solver.js.
 * @param {import("./network.js").Network} network
 * @param {import("./rules.js").Position} position
 * @param {number} target
 * @param {() => Promise<boolean>} keepGoing
 * @returns {Promise<boolean | null>} Null if it was stopped.
 */
export async function prove(network, position, target, keepGoing) {
  const quick = reaches(position, target, QUICK_NODES);
  if (quick !== null) return quick;
  if (!(await keepGoing())) return null;
  const q = await network(position);
  let reached = false;
  for (const column of position.legal.sort((a, b) => q[b] - q[a])) {
    const answered = await prove(network, position.after(column), 1 - target, keepGoing);
    if (answered === null) return null;
    reached = !answered;
    if (reached) break;
  }
  remember(position, target, reached);
  return reached;
}
