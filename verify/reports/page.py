"""The report as one HTML page, with no script and nothing to fetch."""

import math
from html import escape

from qship.results import ERROR_EDGES, OutputErrors, Report, Result
from verify.reports.text import HEADER, explanation, headline, remarks, table_row, tally

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --bar: light-dark(#2f6fdb, #78a9ff);
  --pass: light-dark(#17692f, #6fdc8c); --fail: light-dark(#b3261e, #ff8389);
  --unavailable: light-dark(#7a5a00, #f1c21b); }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0 } h3 { font-size: 1rem; margin-bottom: .3rem } p, h3, li { overflow-wrap: anywhere }
.scroll, pre { overflow-x: auto } pre { background: #8881; padding: .8rem; border-radius: 6px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid var(--line); text-align: right; white-space: nowrap }
:is(th, td):nth-child(-n+3) { text-align: left }
.pass { color: var(--pass) } .fail { color: var(--fail) } .unavailable { color: var(--unavailable) }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); gap: 1.5rem }
figure { margin: 0 } figcaption { overflow-wrap: anywhere } rect { fill: var(--bar) }
svg text { font-size: 10px; fill: currentColor; text-anchor: middle }
line { stroke: var(--fail); stroke-dasharray: 3 }
"""
_BAR, _FLOOR = 30, 110  # A bar's width and the baseline, in the plot's units.


def as_html(report: Report) -> str:
    verdict = "pass" if report.passed else "fail"
    heading = f'<h1>Parity: <span class="{verdict}">{tally(report)}</span></h1>'
    return html_page(f"Parity of {report.model.path}", heading + html_section(report, level=2))


def html_page(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><style>{_STYLE}</style>
<main>{body}</main></html>
"""


def html_section(report: Report, level: int) -> str:
    rows = "".join(_row(result) for result in report.results)
    notes = "".join(
        f"<h3>{escape(result.file)} on {escape(result.runtime)}</h3><pre>{escape(chr(10).join(lines))}</pre>"
        for result in report.results
        if (lines := explanation(result))
    )
    plots = "".join(_plot(result, errors) for result in report.results for errors in result.outputs)
    facts = [f"{file.path}: SHA-256 {file.sha256}" for file in (report.model, *report.files) if file.sha256]
    facts += dict.fromkeys(f"{r.runtime} {r.runtime_version}" for r in report.results if r.runtime_version)
    warnings = "".join(
        f'<p class="unavailable"><strong>Warning:</strong> {escape(x)}</p>' for x in report.warnings
    )
    return f"""
<p>Reference: {"<br>".join(map(escape, [headline(report), *remarks(report)]))}</p>
{warnings}
<div class="scroll"><table><tr>{"".join(f"<th>{name}</th>" for name in HEADER)}</tr>{rows}</table></div>
{notes}
<h{level}>Errors</h{level}>
<p>How many values have an absolute error in each decade. Heights are logarithmic.</p>
<div class="plots">{plots}</div>
<h{level}>What was run</h{level}><ul>{"".join(f"<li>{escape(fact)}</li>" for fact in facts)}</ul>
"""


def _row(result: Result) -> str:
    cells = [f"<td>{escape(cell)}</td>" for cell in table_row(result)]
    cells[2] = cells[2].replace("<td>", f'<td class="{result.status}">')
    return f"<tr>{''.join(cells)}</tr>"


def _plot(result: Result, errors: OutputErrors) -> str:
    tallest, shapes = math.log1p(max(*errors.histogram, 1)), []
    for index, count in enumerate(errors.histogram):
        height, left = 80 * math.log1p(count) / tallest, index * _BAR
        if count:
            shapes.append(
                f'<rect x="{left + 1}" y="{_FLOOR - height:.1f}" width="{_BAR - 2}" height="{height:.1f}"/>'
            )
            shapes.append(f'<text x="{left + _BAR / 2}" y="{_FLOOR - height - 3:.1f}">{count}</text>')
    lowest = round(math.log10(ERROR_EDGES[0]))
    for index in range(len(ERROR_EDGES)):
        shapes.append(f'<text x="{(index + 1) * _BAR}" y="{_FLOOR + 14}">1e{lowest + index}</text>')
    if errors.atol:
        x = _BAR * min(max(math.log10(errors.atol) - lowest + 1, 0.5), len(errors.histogram) - 0.5)
        shapes.append(
            f'<line x1="{x:.1f}" x2="{x:.1f}" y1="12" y2="{_FLOOR}"/><text x="{x:.1f}" y="9">atol</text>'
        )
    caption = escape(f"{errors.name} of {result.file} on {result.runtime}")
    return (
        f'<figure><svg viewBox="0 0 {_BAR * len(errors.histogram)} 130" role="img" '
        f'aria-label="Errors in {caption}">'
        f"{''.join(shapes)}</svg><figcaption>{caption}</figcaption></figure>"
    )
