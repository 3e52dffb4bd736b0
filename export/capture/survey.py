"""The survey finds what an exporter would take for granted, and whether that does harm."""

import contextlib
import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from export.capture.branches import Inputs, find_detours, items_may_be_tensors, judge
from export.capture.exporter import Exporter
from export.capture.findings import Findings, Hazard, Ranges
from export.capture.forks import UncapturableError, explore
from export.capture.offsets import find_lost_offset
from export.capture.probes import probe_inputs, within
from export.capture.state import HiddenStateError, Trials, find_state
from export.capture.watching import Run, values_by_site
from qship.loading.network import Network, varying_outputs
from qship.terminal.console import silenced_output

_NO_ALIAS = "Use the function that returns a new tensor, such as x.clamp(...) for x.clamp_(...)"


def survey(
    network: Network,
    exporter: Exporter,
    samples: list[Inputs] | None,
    ranges: Ranges = (),
    batch: int | None = 1,
) -> Findings:
    """`samples` are real inputs. The list is empty until they are needed, and None if there are none."""
    trials = Trials(network, exporter, ranges, batch)  # It imports, so it comes before the user's code.
    with network.code.running(f"running {network.arch}"), _undisturbed():
        try:
            return _survey(trials, samples)
        except HiddenStateError as error:
            return Findings(network.example, wrong=error.args[0])
        finally:
            trials.undo()


def _survey(trials: Trials, samples: list[Inputs] | None) -> Findings:
    usual = trials.network.example
    simple = [within(x, trials.ranges) for x in ([np.ones_like(x) for x in usual], usual)]
    for example in [*(samples or ())[:8], *simple, usual]:
        trials.undo()
        if not (first := trials.call(example)).failure:
            break
    run = trials.call(example, first)
    findings = Findings(example, frozenset(run.calls), run.writes_inputs)
    if first.failure:  # The exporter will say why.
        return findings
    if any(origin.sized_by_values for origin in run.origins):
        _require_fixed_outputs(trials, example, run)
        trials.undo()
        run = trials.call(example, first := trials.call(example))
    findings.wrong = find_state(trials, example, first, run)
    if not findings.wrong and samples is None and not any(trials.ranges):  # Otherwise the gate looks there.
        findings.wrong = find_lost_offset(trials.network, example, run)
    if findings.wrong:
        return findings
    if any(read.varies for read in run.reads):
        run = trials.fresh(example, first, bounded=True)
        if samples == [] and find_detours(trials, example, run):
            findings.needs_samples = True
            return findings
        run = _settle_reads(findings, trials, run, samples)
    else:
        findings.pinned = values_by_site(run.reads)
    if run.lost_write and not findings.wrong:
        cause = f"Tracing loses a write to memory that another tensor shares, at {run.lost_write.shown}"
        findings.wrong = Hazard(cause, _NO_ALIAS, "The file would lack it")
        findings.is_avoidable = True
    return findings


def _require_fixed_outputs(trials: Trials, example: Inputs, base: Run) -> None:
    """A selection may also end in a fixed size, as its sum does."""
    shapes = [spec.shape for spec in trials.network.signature.outputs]
    for inputs in probe_inputs(example, base.constants, trials.ranges):
        outputs = trials.fresh(inputs, base).outputs
        if outputs and [x.shape for x in outputs] != shapes:
            raise varying_outputs(trials.network.arch)


def _settle_reads(findings: Findings, trials: Trials, base: Run, samples: list[Inputs] | None) -> Run:
    """Return the run whose path is to be traced."""
    if samples == []:  # There is no detour.
        findings.pinned = values_by_site(base.reads)
        return base
    choice = judge(trials, findings.example, base, samples or [])
    run, reads = choice.run, [read for detour in choice.detours for read in detour.reads]
    findings.example, findings.wrong = choice.example, choice.wrong
    # Such a number feeds only arithmetic, so an exporter can keep it in the graph.
    findings.is_avoidable = (
        bool(choice.wrong)
        and all(read.name in ("item", "tolist") for read in reads)
        and all(detour.run.calls == run.calls for detour in choice.detours)
        and items_may_be_tensors(trials, choice.example, run)
    )
    if findings.wrong and not findings.is_avoidable:
        return _settle_forks(findings, trials, run, samples or [])
    followed = set()
    if findings.is_avoidable and trials.exporter.follows_items:
        followed, findings.wrong = {read.place for read in reads}, None
    findings.pinned = values_by_site([read for read in run.reads if read.place not in followed])
    return run


def _settle_forks(findings: Findings, trials: Trials, base: Run, samples: list[Inputs]) -> Run:
    """Return a run that shows any write that tracing would lose."""
    assert findings.wrong
    try:
        findings.forks, runs = explore(trials, findings.example, base, samples)
    except UncapturableError as error:
        if error.args:
            findings.wrong = replace(findings.wrong, harm=f"{error}. {findings.wrong.harm}")
        return base
    findings.wrong = None
    findings.calls = findings.calls.union(*(run.calls for run in runs))
    findings.writes_inputs |= any(run.writes_inputs for run in runs)
    return next((run for run in runs if run.lost_write), base)


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """The side of a check that is never taken may print, warn or open a debugger."""

    def carry_on(*args: Any, **kwargs: Any) -> None: ...

    saved = sys.stdin, sys.breakpointhook
    sys.stdin, sys.breakpointhook = io.StringIO(), carry_on
    try:
        with silenced_output(), np.errstate(all="ignore"), torch.no_grad():
            yield
    finally:
        sys.stdin, sys.breakpointhook = saved
