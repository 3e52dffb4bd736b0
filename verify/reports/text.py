"""The wording that the terminal, JUnit and HTML reports share."""

import math
from collections.abc import Sequence

from qship.results import Coverage, OutputErrors, Report, Result
from verify.samples import show_range

HEADER = (
    "file",
    "runtime",
    "result",
    "max error",
    "mean error",
    "atol",
    "passes at",
    "same choice",
    "near-ties",
    "ms/call",
)
STATUS_WORDS: dict[str, str] = {"pass": "pass", "fail": "FAIL", "unavailable": "unavailable"}


def offered_atol(outputs: Sequence[OutputErrors]) -> str:
    """Give the least --atol that passes, to two digits, unless it would pass an erased slice too."""
    needed = max(output.passing_atol for output in outputs)
    if any(needed >= output.safe_atol for output in outputs):
        return ""
    step = 10.0 ** (math.floor(math.log10(needed)) - 1) if needed else 0
    return f"{(needed // step + 1) * step:.2g}" if step else "0"


def kept(result: Result) -> list[str]:
    """Say what the file kept, in the terms of each output."""
    lines = [f"{name} {value:.1%}" for name, value in result.domain_measure.items()]
    return lines + [f"{output.name}: {output.kept}" for output in result.outputs if output.kept]


def is_compared(errors: OutputErrors) -> bool:
    """An output of the wrong shape has no errors, which must not read as a match."""
    return any(errors.histogram)


def show_error(error: float, form: str = ".1e") -> str:
    return format(error, form) if math.isfinite(error) else "NaN/inf"


def table_row(result: Result) -> list[str]:
    """Errors are those of the output that is closest to failing."""
    row = [result.file, result.runtime, STATUS_WORDS[result.status]]
    if not any(map(is_compared, result.outputs)):
        return row + ["-"] * (len(HEADER) - len(row))
    errors = max(
        result.outputs, key=lambda output: (output.passing_atol / (output.atol or 1e-30), output.max_error)
    )
    row += [show_error(value) for value in (errors.max_error, errors.mean_error, errors.atol)]
    row.append(offered_atol(result.outputs) or "-")
    choices = result.decisions
    row += [f"{choices.agreement:.1%}", str(choices.near_ties)] if choices else ["-", "-"]
    return [*row, f"{result.latency_ms:.3g}" if result.latency_ms else "-"]


def explanation(result: Result) -> list[str]:
    lines = [result.reason] if result.reason else []
    if result.decisions and result.decisions.changed:
        lines.append(str(result.decisions))
    lines += kept(result)
    if result.measurements:
        lines.append(measured(result))
    if diagnosis := result.diagnosis:
        lines += [*diagnosis.findings, *diagnosis.worst_input.splitlines()]
        if diagnosis.replay:
            lines.append(f"Replay it: {diagnosis.replay}")
    return lines


def headline(report: Report) -> str:
    return f"{report.model.path} on {report.reference}; {report.inputs}"


def measured(result: Result) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in result.measurements.items())


def checked_range(coverage: Coverage) -> str:
    return "; ".join(
        f"{name} from {show_range((low, high))}" for name, (low, high) in coverage.ranges.items()
    )


def left_out(coverage: Coverage) -> str:
    counts = {"fails": coverage.reference_failed, "is ill-conditioned": coverage.ill_conditioned}
    return "; ".join(
        f"{count:,} samples on which the model itself {why}" for why, count in counts.items() if count
    )


def remarks(report: Report) -> list[str]:
    rows = ("Checked on", checked_range(report.coverage)), ("Left out", left_out(report.coverage))
    return [f"{label}: {text}" for label, text in rows if text]


def tally(report: Report) -> str:
    statuses: list[str] = [result.status for result in report.results]
    return ", ".join(f"{statuses.count(status)} {status}" for status in STATUS_WORDS)
