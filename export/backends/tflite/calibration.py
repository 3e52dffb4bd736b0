"""Running the quantiser's graphs on LiteRT, whatever the target."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from export.backends.tflite.writer import write_tflite
from export.ir.graph import Graph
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
    """The passes make a copy of the graph legal for LiteRT, so the target's own graph need not be."""
    graph = replace(graph, ops=[replace(op) for op in graph.ops])
    for legalise in legalising:
        legalise(graph)
    rank = max((len(op.data.shape) for op in graph.ops if op.code != "RESHAPE"), default=0)
    runtime = RUNTIMES["litert" if rank <= _MOST_XNNPACK_AXES else "litert-reference"]
    runner = runtime.open(workers, write_tflite(graph), Signature((), ()))
    try:
        runner.created.result()
        for chunk in chunks:
            calls = [
                into_batches(array, x.shape[0] if array.shape[1:] != x.shape else 1).astype(x.dtype)
                for array, x in zip(chunk, graph.inputs.values(), strict=True)
            ]
            yield runner.start("run", calls).result()[0]
    except WorkerError as error:
        raise BadInputError(
            f"LiteRT could not run the model to calibrate it: {error}", "Check it in fp32."
        ) from error
    finally:
        runner.start("close")
