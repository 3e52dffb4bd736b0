"""Running the quantiser's graphs on LiteRT, whatever the target."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from export.backends.tflite.taps import collect_steps
from export.backends.tflite.writer import write_tflite
from export.ir.graph import Graph, Tensor
from export.ir.sizes import smallest
from export.passes import Pass
from qship import BadInputError
from qship.arrays import Array
from qship.formats.signature import Signature
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import RUNTIMES
from qship.runtimes.batches import into_batches

_MOST_XNNPACK_AXES = 6


def run_on_litert(
    workers: Workers, legalising: Sequence[Pass], graph: Graph, chunks: Iterable[list[Array]]
) -> Iterator[list[Array]]:
    """The passes make a copy of the graph legal for LiteRT, so the target's own graph need not be.

    Of an output that lies in a loop, each step counts as a call.
    """
    graph = replace(graph, ops=[replace(op) for op in graph.ops])
    depths = collect_steps(graph)
    for legalise in legalising:
        legalise(graph)
    rank = max((len(op.data.shape) for op in graph.ops if op.code != "RESHAPE"), default=0)
    runtime = RUNTIMES["litert" if rank <= _MOST_XNNPACK_AXES else "litert-reference"]
    runner = runtime.open(workers, write_tflite(graph), Signature((), ()))
    try:
        runner.created.result()
        for chunk in chunks:
            calls = [
                into_batches(array, _batch_for(array, x)).astype(x.dtype)
                for array, x in zip(chunk, graph.inputs.values(), strict=True)
            ]
            results = runner.start("run", calls).result()[0]
            yield [x.reshape(-1, *x.shape[1 + depth :]) for x, depth in zip(results, depths, strict=True)]
    except WorkerError as error:
        raise BadInputError(
            f"LiteRT could not run the model to calibrate it: {error}", "Check it in fp32."
        ) from error
    finally:
        runner.start("close")


def _batch_for(samples: Array, x: Tensor) -> int:
    """Samples of batch 1 are grouped for an input that takes only larger batches."""
    return smallest(x.shape[0]) if x.shape and samples.shape[1] == 1 else 1
