"""An exported file as a plain function, for callers that need no worker to shield them."""

from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.runtimes.batches import into_batches, out_of_batches
from qship.terminal.console import silenced_output

OPEN_BATCH = 16  # For a dynamic batch. Resizing costs more than padding, so it is done once.


class LoadedFile:
    """Runs on the first runtime of the file's kind. It takes and gives what the model does."""

    def __init__(self, file: ModelFile) -> None:
        runtime = next(runtime for runtime in RUNTIMES.values() if runtime.kind == file.kind)
        self._contract = file.contract
        with silenced_output():  # LiteRT announces its delegate.
            self._runner = runtime.load(file.content, file.signature)
        first = file.signature.inputs[0]
        self._batch = OPEN_BATCH if first.shape[0] is None else first.unit_shape[0]

    def run(self, inputs: list[Array]) -> list[Array]:
        """Run any number of samples, which lie along the first axis."""
        ports = zip(self._contract.inputs, inputs, strict=True)
        outputs, _ = self._runner.run(
            [port.to_stored(into_batches(x[:, None], self._batch)) for port, x in ports]
        )
        count = len(inputs[0])
        return [out_of_batches(x, self._batch, count)[:, 0] for x in self._contract.real_outputs(outputs)]
