"""NAME.html, in which a visitor tries the model. It is one file, and loads only the folder's others."""

import json
import string
import zlib
from collections.abc import Mapping
from html import escape

from export.backends.interface import Job
from export.backends.wasm.page.bundle import SOURCES, bundled_script, compact_style
from export.backends.wasm.page.description import signature_table, usage_example
from export.backends.wasm.page.self_check import stored_calls
from export.backends.wasm.page.trial import choose_trial
from qship.formats.compiled import Compiled
from qship.formats.model_file import ModelFile

_FITTED_TO_NOISE = (
    '<p class="warning">This model\'s scales were fitted to noise, only to try its size and speed. '
    "Its results mean nothing.</p>"
)
_NO_TRIAL = (
    "<p>This page cannot make its inputs: they are not one picture, one channel of sound or a few numbers. "
    "Your own code can call it, as shown below.</p>"
)


def page_html(name: str, file: ModelFile, job: Job, modules: Mapping[str, str]) -> str:
    """`modules` are the folder's scripts other than the loader."""
    contract, trial = file.contract, choose_trial(file.contract)
    calls = stored_calls(file, job.workers)
    # Only now, as the runtime has let go of its copy.
    module, loader = Compiled.unzip(file.for_runtimes).files.values()
    stamp = zlib.crc32(module, zlib.crc32(loader + "".join(modules.values()).encode()))
    folder = {"name": name, "stamp": f"{stamp:08x}", "checksum": zlib.adler32(module), "input": trial.input}
    return string.Template((SOURCES / "page.html").read_text("utf-8")).substitute(
        name=escape(name),
        size=f"{len(module) / 1e6:.1f} MB" if len(module) >= 1e6 else f"{len(module) / 1e3:.0f} KB",
        precision=escape(contract.precision),
        warning=_FITTED_TO_NOISE if contract.calibration == "random" else "",
        excuse="" if trial.kind else _NO_TRIAL,
        signature=signature_table(contract),
        usage=escape(usage_example(name, contract, trial), quote=False),
        style=compact_style(),
        script=bundled_script(trial.script),
        # A later export knows the page as ours by `{"count":`.
        samples=json.dumps({"count": len(calls), "calls": calls}),
        folder=json.dumps(folder).replace("<", "\\u003c"),
    )
