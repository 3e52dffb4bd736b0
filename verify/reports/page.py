"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from qship.grounds import Ruling
from qship.results import OutputErrors, Report, Result
from verify.reports import figures
from verify.reports.terms import FIGURES, KEPT, MEASUREMENTS, PRECISIONS, RULES
from verify.reports.text import STATUS_WORDS, checked_range, left_out, offered_atol, show_error, tally

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_HEADINGS = {0: ("pass", "Passed"), 1: ("fail", "Failed"), 3: ("unavailable", "Not fully checked")}
INTRODUCTION = (
    "<p>qship ran each exported file beside the model that it came from, on the same sample inputs, and "
    "compared their outputs. A file is tried on one or more runtimes, which are the programs that run it. "
    "A pass holds for the samples that were tried, and is no proof for all inputs.</p>"
)


def as_html(report: Report) -> str:
    kind, word = _HEADINGS[report.status]
    heading = f'<h1><span class="{kind}">{word}</span> <small>{tally(report)}</small></h1>'
    section = html_section(report, level=2, unfolds_passes=True)
    return html_page(f"Parity of {report.model.path}", heading + INTRODUCTION + section)


def html_page(title: str, body: str) -> str:
    """`qship.storage.outputs` knows a report by how it begins, up to its title."""
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">
<style>{files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
<main>{body}</main></html>
"""


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "") -> str:
    """The cells are HTML. Each knows its column's name, since a phone has no room for a header."""
    lines = [
        f'<table class="{kind}"><thead><tr>{"".join(f"<th>{name}</th>" for name in header)}</tr></thead>'
    ]
    for first, *rest in rows:
        cells = (f'<td data-name="{name}">{cell}</td>' for name, cell in zip(header[1:], rest, strict=True))
        lines.append(f'<tr><th scope="row">{first}</th>{"".join(cells)}</tr>')
    return "\n".join(lines) + "</table>"


def html_section(report: Report, level: int, unfolds_passes: bool = False) -> str:
    parts = [f'<p><b class="unavailable">Warning:</b> {escape(x)}</p>' for x in report.warnings]
    if report.fails_on_warnings:
        parts.append('<p class="fail">No file failed a rule, but --strict makes a warning a failure.</p>')
    # Failures come first. A file's runtimes nearly always fail for one reason, so one of each is open.
    results, opened = sorted(report.results, key=lambda x: (x.status != "fail", not x.diagnosis)), set[str]()
    if len(results) > 1:
        parts.append(f"<ul>{''.join(f'<li>{_name(result)}</li>' for result in results)}</ul>")
    unfolded = "pass" if unfolds_passes and report.passed else "fail"
    for result in results:
        is_open = result.status == unfolded and result.file not in opened
        if is_open:
            opened.add(result.file)
        parts.append(_result(result, is_open or result.status == "unavailable", level))
    return "\n".join([*parts, _title("What was compared", level), _compared(report)])


def _compared(report: Report) -> str:
    versions = dict.fromkeys(f"{x.runtime} {x.runtime_version}" for x in report.results if x.runtime_version)
    facts = [
        ("Model", f"{report.model.path} on {report.reference}", "Its outputs count as the right ones."),
        ("Samples", report.inputs, ""),
        ("Checked on", checked_range(report.coverage), "The lowest and highest value of each input."),
        ("Left out", left_out(report.coverage), "The model has no steady answer there to compare with."),
        ("Runtimes", ", ".join(versions), ""),
    ]
    facts += [(f"SHA-256 of {x.path}", x.sha256 or "", "") for x in (report.model, *report.files)]
    return _facts(facts)


def _result(result: Result, is_open: bool, level: int) -> str:
    grounds = result.grounds
    parts = [
        f"<details{' open' if is_open else ''}><summary>{_name(result)}</summary>",
        _decision(result),
    ]
    if diagnosis := result.diagnosis:
        parts += [f"<p>{escape(finding)}</p>" for finding in diagnosis.findings]
    parts.append(_plots(figures.slice_chart(x) for x in grounds.slices if max(x.bars) > 1))
    parts.append(_worst_sample(result, level))
    if grounds.rulings:
        scope = f"These figures are from {grounds.samples}."
        if grounds.other_families:
            scope += f" The file also passed on further sets of samples, {grounds.other_families} in all."
        rows = map(_ruling_row, sorted(grounds.rulings, key=lambda ruling: not ruling.problem))
        parts += [
            _title("The rules", level),
            f"<p>A file must pass every rule. {escape(scope)}</p>",
            html_table(("Rule", "Result", "Found", "Limit"), rows, "rules"),
        ]
    judged = {ruling.output for ruling in grounds.rulings}
    parts += [_output(result, errors, level) for errors in result.outputs if errors.name in judged]
    parts += [_title("The run", level), _run(result)]
    return "\n".join(parts) + "</details>"


def _name(result: Result) -> str:
    return f"{_status(result.status)} {escape(result.file)} on {escape(result.runtime)}"


def _decision(result: Result) -> str:
    if result.status == "pass" and not result.grounds.rulings:
        return "<p>The file ran, but no rule on its accuracy applies to these samples.</p>"
    if result.status == "pass":
        return "<p>The file passed every rule below.</p>"
    failed = next((ruling for ruling in result.grounds.rulings if ruling.problem), None)
    if failed:
        lead = f"It fails the rule “{RULES[failed.rule][0]}”:"
    else:
        lead = "It could not be compared:" if result.status == "fail" else "This runtime could not be used:"
    return f"<p><b>{lead}</b> {escape(result.reason)}</p>"


def _worst_sample(result: Result, level: int) -> str:
    sample, diagnosis, parts = result.grounds.worst, result.diagnosis, []
    if sample:
        parts.append(_plots([*map(figures.picture, sample.pictures), figures.values_chart(sample)]))
    if diagnosis and diagnosis.worst_input:
        # Its last three lines list the values that the chart shows.
        shown = diagnosis.worst_input.rsplit("\n", 3)[0] if sample else diagnosis.worst_input
        parts.append(f"<pre>{escape(shown)}</pre>")
    if diagnosis and diagnosis.replay:
        parts.append(f"<p>This command runs that sample again:</p><pre>{escape(diagnosis.replay)}</pre>")
    return _title("The sample with the worst error", level) + "".join(parts) if parts else ""


def _ruling_row(ruling: Ruling) -> list[str]:
    name, meaning = RULES[ruling.rule]
    if ruling.output:
        name += f" in {ruling.output}"
    return [
        f"{escape(name)} <small>{escape(meaning)}</small>",
        _status("fail" if ruling.problem else "pass"),
        escape(ruling.found or ruling.problem),
        escape(ruling.limit or "-"),
    ]


def _output(result: Result, errors: OutputErrors, level: int) -> str:
    grounds = result.grounds
    values = {
        "Largest error": show_error(errors.max_error, ".3g"),
        "Mean error": show_error(errors.mean_error, ".3g"),
        "atol": f"{errors.atol:.3g}",
        "rtol": f"{errors.rtol:.2g}",
    }
    if any(x.problem and (x.rule, x.output) == ("values", errors.name) for x in grounds.rulings):
        values["Passes at"] = offered_atol(result.outputs)
    plots = [figures.histogram(errors, grounds.not_finite.get(errors.name, 0))]
    plots += [figures.slice_chart(x) for x in grounds.slices if x.output == errors.name and max(x.bars) <= 1]
    facts = [(name, value, FIGURES[name]) for name, value in values.items()]
    terms = [text for word, text in KEPT.items() if word in errors.kept]
    facts.append(("Kept", errors.kept, " ".join(["This is a summary; the rules above decide.", *terms])))
    return _title(f"Errors in {errors.name}", level) + _facts(facts) + _plots(plots)


def _run(result: Result) -> str:
    facts = [("Precision", result.precision, f"The file has {PRECISIONS[result.precision]}.")]
    if result.latency_ms:
        note = "The mean while other runtimes worked beside it, so it is rough."
        facts.append(("Time for a call", f"{result.latency_ms:.3g} ms", note))
    facts += [(name, f"{count:,}", MEASUREMENTS.get(name, "")) for name, count in result.measurements.items()]
    return _facts(facts)


def _facts(facts: Iterable[tuple[str, str, str]]) -> str:
    """Each is a name, a value and an explanation. One without a value is left out."""
    entries = (
        f"<div><dt>{escape(name)}</dt><dd>{escape(value)} <small>{escape(meaning)}</small></dd></div>"
        for name, value, meaning in facts
        if value
    )
    return f"<dl>{''.join(entries)}</dl>"


def _plots(plots: Iterable[str]) -> str:
    joined = "".join(plots)
    return f'<div class="plots">{joined}</div>' if joined else ""


def _status(status: str) -> str:
    return f'<b class="{status}">{STATUS_WORDS[status]}</b>'


def _title(text: str, level: int) -> str:
    return f'<h{level} class="title">{escape(text)}</h{level}>'
