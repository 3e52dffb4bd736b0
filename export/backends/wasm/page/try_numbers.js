// For a model whose inputs can be typed or pasted.

import { addButton, byId, guarded, say } from "./dom.js";
import { fieldFor, readFields, sizesFor } from "./fields.js";
import { whenRestated } from "./settings.js";
import { start } from "./start.js";
import { givenInputs, runModel } from "./tensors.js";
import { valuesView } from "./values.js";

start((net) => {
  const fields = givenInputs(net).map((port) => fieldFor(port, true));
  byId("stage").append(...fields.map(({ group }) => group));
  /** @type {import("./tensors.js").Tensor[]} */
  let outputs = [];
  let steps = 0;

  function show() {
    byId("results").replaceChildren(...outputs.map(valuesView));
  }

  function run() {
    outputs = [];
    const { inputs, caution } = readFields(fields);
    outputs = runModel(net, inputs, sizesFor(net, inputs));
    show();
    const progress = net.states.length ? `These are the results of step ${++steps}.` : "";
    say(`${progress} ${caution}`.trim() || "The results follow what you type.", caution ? "warning" : "");
  }

  function restart() {
    net.reset();
    [outputs, steps] = [[], 0];
    show();
    say("The model keeps a state from each step to the next.");
  }

  if (net.states.length) {
    addButton("Run one step", run);
    addButton("Reset the state", restart);
    whenRestated(show);
    restart();
  } else {
    byId("stage").oninput = guarded(run);
    whenRestated(run);
    run();
  }
});
