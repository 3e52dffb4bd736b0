"""NAME.html."""

import base64
import json
import string
from collections.abc import Mapping
from pathlib import Path

from export.backends.compiled.samples import run_samples
from export.backends.interface import Job
from qship.arrays import Array
from qship.formats.model_file import ModelFile


def page_html(name: str, file: ModelFile, job: Job, modules: Mapping[str, str]) -> str:
    """It takes the names of inputs, outputs and dimensions from the module, so no user's text is in it."""

    def examples(count: int) -> list[Array]:
        return [
            port.to_stored(x) for port, x in zip(file.contract.inputs, job.examples(count)[0], strict=True)
        ]

    samples = run_samples(file, examples, "wasm", job.workers)
    calls = [
        {
            "sizes": group.sizes,
            "inputs": [base64.b64encode(x[call].tobytes()).decode() for x in group.inputs],
            "outputs": [base64.b64encode(x[call].tobytes()).decode() for x in group.outputs],
            "tolerances": group.tolerances,
        }
        for group in samples
        for call in range(len(group.inputs[0]))
    ]
    stored = {"count": len(calls), "calls": calls}  # A later export knows the page as ours by this beginning.
    template = Path(__file__).with_name("page.html").read_text(encoding="ascii")
    return string.Template(template).safe_substitute(NAME=name, SAMPLES=json.dumps(stored))
