"""The gate's last step for code that this machine cannot run: the target must repeat what the host gave.

An emulator is too slow for all the samples, and a few of them could not judge a rounded model fairly.
"""

from collections.abc import Sequence

import numpy as np

from export.backends.compiled.samples import StoredSamples
from export.backends.interface import Row
from qship import CheckFailedError
from qship.errors import first_line
from qship.formats.model_file import ModelFile
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import Runtime

_TIMEOUT = 3600


def repeat_on(runtime: Runtime, file: ModelFile, samples: Sequence[StoredSamples], workers: Workers) -> Row:
    """Raises unless it does. The row says what the first call cost."""
    failure = f"The code fails on {runtime.name}"
    remedy = "Export it without --cpu, for the portable kernels."
    runner = runtime.open(workers, file.for_runtimes, file.signature)
    try:
        runner.created.result(_TIMEOUT)
        results = [runner.start("run", group.inputs).result(_TIMEOUT)[0] for group in samples]
        counts = runner.start("measurements").result(_TIMEOUT)
    except WorkerError as error:
        raise CheckFailedError(f"{failure}: {first_line(error)}", remedy) from error
    finally:
        runner.start("close")
    for group, outputs in zip(samples, results, strict=True):
        for spec, got, wanted, most in zip(
            file.signature.outputs, outputs, group.outputs, group.tolerances, strict=True
        ):
            if not np.allclose(got.astype(np.float64), wanted, 1e-6 if most else 0, most, equal_nan=True):
                raise CheckFailedError(f"{failure}: {spec.name} differs from this machine's.", remedy)
    calls = sum(len(group.inputs[0]) for group in samples)
    costs = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    return "emulated", f"{runtime.name} gives the same on {calls} of the samples; {costs}"
