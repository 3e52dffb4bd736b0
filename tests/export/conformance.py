"""ONNX's own node tests through the converter and LiteRT. `make docs` writes docs/ops.md from them."""

import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from export.backends.tflite.writer import write_tflite
from export.lowering import lower
from export.lowering.ops import FAMILIES
from export.lowering.registry import LOWERINGS
from qship import BadInputError, CheckFailedError
from tests.lowering.direct import TFLITE_PASSES

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
MARK = "<!-- `make docs` writes the rest of this page. -->"


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def attempt(case, live):
    """With the first `live` inputs fed at run time, and the others as constants, as weights are."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    # A case has the opset in which its op last changed.
    model.opset_import[0].version = max(11, model.opset_import[0].version)
    inputs, expected = ([as_array(value) for value in values] for values in case.data_sets[0])
    if case.name.startswith("test_dft_inverse"):  # It expects NumPy's rounding error where the answer is 0.
        expected = [np.where(np.abs(want) < 1e-6, 0, want) for want in expected]
    for value, array in zip(model.graph.input[live:], inputs[live:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, value.name))
    ranges = [(int(x.min()), int(x.max())) if x.dtype.kind == "i" and x.size else None for x in inputs[:live]]
    try:
        graph, _ = lower(model, [x.shape for x in inputs[:live]], ranges=ranges, passes=TFLITE_PASSES)
    except (BadInputError, CheckFailedError):
        return "refused"
    interpreter = Interpreter(model_content=write_tflite(graph))
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=False):
        interpreter.set_tensor(detail["index"], array.astype(detail["dtype"]))
    interpreter.invoke()
    for detail, want in zip(interpreter.get_output_details(), expected, strict=True):
        got = interpreter.get_tensor(detail["index"])
        rtol, atol = (case.rtol, case.atol) if want.dtype.kind == "f" else (0, 0)
        if got.shape != want.shape:
            return "wrong"
        if not np.allclose(got, want, rtol, atol, equal_nan=True):
            # A few cases set atol to 0. The suite's default is 1e-7.
            return "rounded" if rtol and np.allclose(got, want, rtol, 1e-7, equal_nan=True) else "wrong"
    return "right"


def outcome(case):
    ends = (*case.model.graph.input, *case.model.graph.output)
    if any(not value.type.HasField("tensor_type") for value in ends):
        return None  # Sequences and optionals cannot enter or leave a TFLite file.
    found = {attempt(case, live) for live in range(1, len(case.model.graph.input) + 1)}
    return next(name for name in ("wrong", "rounded", "right", "refused") if name in found)


def run_all():
    """Each claimed op's cases, by outcome."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    results = defaultdict(lambda: defaultdict(list))
    for case in cases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in LOWERINGS and "_expanded" not in case.name:
            try:
                results[nodes[0].op_type][outcome(case) or "refused"].append(case.name)
            except Exception as error:
                results[nodes[0].op_type]["wrong"].append(f"{case.name}: {error!r}")
    return results


def listing(results):
    totals = Counter()
    for outcomes in results.values():
        totals.update({name: len(cases) for name, cases in outcomes.items()})
    lines = [
        f"{len(LOWERINGS)} ops. Of their {totals.total():,} cases in onnx {onnx.__version__}, "
        f"{totals['right']:,} are right, {totals['refused']} are refused and {totals['wrong']} are wrong. "
        f"Another {totals['rounded']}, which allow no absolute error in a LogSoftmax near 0, "
        "are off by under 1e-7."
    ]
    lines += [
        "",
        "Each op is followed by its cases that are right, out of all its cases, and by any limit.",
        "",
    ]
    for family in FAMILIES:
        names = sorted(name for name, x in LOWERINGS.items() if x.function.__module__ == family.__name__)
        lines.append(f"- **{family.__doc__}:** {', '.join(entry(name, results[name]) for name in names)}.")
    return "\n".join(lines) + "\n"


def entry(name, outcomes):
    counts = f"{name} {len(outcomes['right'])}/{sum(map(len, outcomes.values()))}"
    return f"{counts} ({LOWERINGS[name].limits})" if LOWERINGS[name].limits else counts


def page(results):
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n\n{listing(results)}"


if __name__ == "__main__":
    PAGE.write_text(page(run_all()))
