"""What the user reads after an export."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from export.backends.interface import Row
from export.converted import Converted
from qship.formats.contract import Contract
from qship.formats.onnx_subgraphs import nodes_in
from qship.results import Exported
from qship.runtimes.portability import refusals
from verify.reports.text import checked_range, kept, left_out, measured


def summarise(converted: Converted, path: Path, size: int, engine: str, more: Sequence[Row]) -> Exported:
    file, verdict = converted.file, converted.verdict
    results = verdict.results if verdict else []
    ops = Counter(op.name for op in file.tflite.ops) if file.tflite else Counter()
    if file.onnx:
        ops.update(node.op_type for node in nodes_in(file.onnx.graph) if node.op_type != "Constant")
    rows = [
        ("size", f"{size:,} bytes, {file.precision}"),
        *converted.chosen,
        ("signature", str(file.signature)),
        ("state", _states(file.contract)),
        ("detections", str(file.contract.detections or "")),
        ("limit", converted.limits),
        ("ops", f"{ops.total()}: {_counted(ops)}" if ops else ""),
        ("rewritten", _counted(converted.rewritten)),
        ("parity", f"against {engine}, on {verdict.samples}" if verdict else "NOT CHECKED (--no-verify)"),
    ]
    for result in results:
        choices = f"; {result.decisions}" if result.decisions else ""
        rows.append(("", f"{result.runtime}: largest error {result.max_error:.1e}{choices}"))
        rows += [("kept", line) for line in kept(result) if result is results[-1]]
        rows.append(("", measured(result)))
    if verdict:
        rows += [("checked on", checked_range(verdict.coverage)), ("left out", left_out(verdict.coverage))]
    rows.append(("costs most", converted.costly_layers))
    rows += [("not for", f"{runtime}, which lacks {gap}") for runtime, gap in refusals(file).items()]
    rows += [*more, *(("warning", warning) for warning in converted.warnings)]
    lines = [f"  {label:<11}{text}" for label, text in rows if text]
    decisions = [
        result.decisions.agreement for result in results if result.decisions and result.decisions.count
    ]
    return Exported(
        path,
        size,
        max((result.max_error for result in results), default=None),
        min(decisions, default=None),
        "\n".join([f"Wrote {path}", *lines]),
        converted.warnings,
    )


def _states(contract: Contract) -> str:
    lines = []
    for pair in contract.states:
        line = f"{contract.outputs[pair.output].stored.name} feeds {contract.inputs[pair.input].stored.name}"
        lines.append(f"{line}, which does not begin at 0" if any(pair.initial) else line)
    return "; ".join(lines)


def _counted(counts: Counter[str]) -> str:
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items() if count)
