"""What the page says of the model's inputs and outputs, and of how to call it."""

import json
import math
from html import escape

from export.backends.wasm.page.trial import Trial
from qship.formats.contract import Contract, Port
from qship.formats.signature import show_shape


def signature_table(contract: Contract) -> str:
    """Gives HTML, in which every name is escaped."""
    sources = {pair.input: contract.outputs[pair.output].stored.name for pair in contract.states}
    rows = [
        _row(
            port,
            "Input",
            f"a state, which the loader carries over from {sources[place]}" if place in sources else "",
        )
        for place, port in enumerate(contract.inputs)
    ]
    rows += [_row(port, "Output") for port in contract.outputs]
    notes = []
    if dims := contract.stored.dims:
        notes.append(f"The sizes are {' and '.join(map(str, dims.values()))}.")
    if contract.detections:
        notes.append(f"The detections are {contract.detections}.".replace("`", ""))
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f'<table class="signature"><tbody>{"".join(rows)}</tbody></table>{paragraphs}'


def _row(port: Port, role: str, remark: str = "") -> str:
    spec = port.stored
    span = None if port.pixels else port.recorded_range  # A caller with raw pixels never meets those values.
    checked = "checked from {:g} to {:g}".format(*span) if span else ""
    terms = "; ".join(filter(None, [port.terms, remark or checked]))
    kind = f"{spec.dtype} {show_shape(spec.shape, '?')}"
    return (
        f'<tr><th scope="row"><code>{escape(spec.name)}</code><small>{role}</small></th>'
        f"<td><code>{escape(kind)}</code><small>{escape(terms)}</small></td></tr>"
    )


def usage_example(name: str, contract: Contract, trial: Trial) -> str:
    """Gives plain text that runs as a module in the folder."""
    states, dims = {pair.input for pair in contract.states}, contract.stored.dims
    given = [port for place, port in enumerate(contract.inputs) if place not in states]
    lines = [f'import {{ load }} from "./{name}.js";']
    if trial.kind == "picture" and len(given) == 1:
        options = "" if given[0].normalisation or given[0].real.dtype == "uint8" else ", { mean, std }"
        lines += [
            f'import {{ imageInputs }} from "./{name}.image.js";\n\nconst net = await load();',
            f"const {{ inputs, sizes }} = await imageInputs(net, picture{options});",
            "const outputs = net.run(inputs, sizes);",
        ]
    else:
        sizes = {name: each.smallest for name, each in dims.items()}
        lines.append("\nconst net = await load();\nconst outputs = net.run({")
        lines += [
            f"  {json.dumps(x.stored.name)}: new Array({math.prod(x.stored.shape_at(sizes))}).fill(0),"
            for x in given
        ]
        lines.append(f"}}, {json.dumps(sizes)});" if sizes else "});")
    if states:
        lines.append("net.reset(); // Until then, each call goes on from the one before.")
    return "\n".join(lines)
