"""The result of `qship check` over all models, in the terminal and in four kinds of file."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from html import escape
from xml.etree import ElementTree

from export.project.checking import Checked, worst_status
from qship import __version__
from qship.terminal.console import print_table
from verify.reports.data import json_text, junit_suite, junit_text, report_data
from verify.reports.page import INTRODUCTION, html_page, html_section, html_table
from verify.reports.text import explanation, is_compared, show_error

FORMAT, VERSION = "qship-check-report", 1
HEADER = ("model", "output", "result", "bytes", "RAM", "runtimes", "max error", "same choice")
_RESULTS = {0: "pass", 1: "FAIL", 2: "error", 3: "unavailable"}
_LEGEND = (
    "<p><small>A model passes if its output exists, was built from today's sources, agrees with the model "
    "and fits its budgets. Bytes and RAM are the file's size and working memory, each beside its budget if "
    "it has one. Max error is the largest difference from the model in any value, and same choice is the "
    "share of samples on which both make the same decision.</small></p>"
)


def table_row(checked: Checked) -> list[str]:
    results = checked.report.results if checked.report else []
    errors = [result.max_error for result in results if any(map(is_compared, result.outputs))]
    agreements = [result.decisions.agreement for result in results if result.decisions]
    runtimes = [x.runtime if x.status == "pass" else f"{x.runtime} ({x.status})" for x in results]
    if checked.emulated and checked.emulated not in runtimes:
        runtimes.append(checked.emulated)
    return [
        checked.name,
        checked.output,
        _RESULTS[checked.status],
        _against(checked.size, checked.max_size),
        _against(checked.ram, checked.max_ram),
        ", ".join(runtimes) or "-",
        show_error(max(errors)) if errors else "-",
        f"{min(agreements):.1%}" if agreements else "-",
    ]


def _against(used: int | None, most: int | None) -> str:
    return "-" if used is None else f"{used:,}" + (f" of {most:,}" if most else "")


def findings(checked: Checked) -> list[str]:
    lines = list(checked.problems)
    if checked.report:
        failed = (result for result in checked.report.results if result.status != "pass")
        lines += [f"{result.runtime}: " + "\n  ".join(explanation(result)) for result in failed]
        lines += [f"warning: {warning}" for warning in checked.report.warnings]
    return lines


def tally(models: Sequence[Checked]) -> str:
    passed = sum(not checked.status for checked in models)
    return f"{passed} of {len(models)} models pass"


def print_checked(models: Sequence[Checked]) -> None:
    print_table(HEADER, map(table_row, models), left=(0, 1, 2, 5))
    for checked in models:
        if lines := findings(checked):
            print(f"\n{checked.name}:", *("  " + line.replace("\n", "\n  ") for line in lines), sep="\n")
    print(f"\n{tally(models)}")


def as_json(models: Sequence[Checked]) -> str:
    status = worst_status([checked.status for checked in models])
    entries = [
        asdict(checked)
        | {"passed": not checked.status, "report": checked.report and report_data(checked.report)}
        for checked in models
    ]
    head = {"format": FORMAT, "version": VERSION, "qship": __version__}
    return json_text(head | {"passed": not status, "status": status, "models": entries})


def as_junit(models: Sequence[Checked]) -> str:
    suites = []
    for checked in models:
        suite = junit_suite(checked.report) if checked.report else ElementTree.Element("testsuite")
        suite.set("name", checked.name)
        case = ElementTree.SubElement(
            suite, "testcase", classname=checked.output, name="present, fresh and within budget"
        )
        if checked.problems:
            kind = "failure" if checked.status == 1 else "error"
            ElementTree.SubElement(case, kind, message=" ".join(checked.problems))
        suites.append(suite)
    return junit_text(suites)


def as_html(models: Sequence[Checked]) -> str:
    verdict = "fail" if any(checked.status for checked in models) else "pass"
    body = [
        f'<h1 class="{verdict}">{tally(models)}</h1>',
        INTRODUCTION,
        html_table(HEADER, ([escape(cell) for cell in table_row(checked)] for checked in models)),
        _LEGEND,
    ]
    for checked in models:
        body.append(f"<hr><h2>{escape(checked.name)}</h2>")
        body += [f'<p class="fail">{escape(problem)}</p>' for problem in checked.problems]
        body.append(html_section(checked.report, level=3) if checked.report else "")
    return html_page(f"qship check: {tally(models)}", "\n".join(body))


def as_markdown(models: Sequence[Checked]) -> str:
    rows = [HEADER, ("---", "---", "---", "--:", "--:", "---", "--:", "--:")]
    lines = [f"### qship check: {tally(models)}", "", *(f"| {' | '.join(row)} |" for row in rows)]
    lines += [f"| {' | '.join(map(_as_text, table_row(checked)))} |" for checked in models]
    for checked in models:
        if found := "\n".join(findings(checked)):  # Indented, so that no text can end the block.
            lines += [
                "",
                f"**{_as_text(checked.name)}**",
                "",
                *(f"    {line}" for line in found.splitlines()),
            ]
    return "\n".join(lines) + "\n"


def _as_text(cell: str) -> str:
    return re.sub(
        r"[\\`*\[\]|~#!$@:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape(" ".join(cell.split()), quote=False)
    )
