"""The report for programs: versioned JSON, and JUnit XML."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from qship import __version__
from qship.results import ERROR_EDGES, Report
from verify.reports.text import HEADER, explanation, table_row

FORMAT, VERSION = "qship-verify-report", 1
_COUNTED = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}


def as_json(report: Report) -> str:
    return json_text(report_data(report))


def report_data(report: Report) -> dict[str, Any]:
    head = {"format": FORMAT, "version": VERSION, "qship": __version__, "passed": report.passed}
    content = asdict(report)
    for result in content["results"]:
        del result["grounds"]
    return head | content | {"histogram_edges": ERROR_EDGES}


def json_text(content: dict[str, Any]) -> str:
    return json.dumps(_without_infinity(content), indent=2, allow_nan=False) + "\n"


def _without_infinity(value: Any) -> Any:
    """JSON has no word for it, so it becomes null."""
    if isinstance(value, dict):
        return {key: _without_infinity(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_infinity(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_junit(report: Report) -> str:
    return junit_text([junit_suite(report)])


def junit_suite(report: Report) -> ElementTree.Element:
    # A skipped runtime that fails the command must not look green.
    unavailable = "error" if report.status == 3 else "skipped"
    suite = ElementTree.Element("testsuite", name=f"qship verify {report.model.path}")
    for result in report.results:
        case = ElementTree.SubElement(suite, "testcase", classname=result.file, name=result.runtime)
        if result.status != "pass":
            outcome = ElementTree.SubElement(
                case, "failure" if result.status == "fail" else unavailable, message=result.reason
            )
            outcome.text = "\n".join(explanation(result))
        cells = zip(HEADER, table_row(result), strict=True)
        ElementTree.SubElement(case, "system-out").text = "\n".join(f"{name}: {cell}" for name, cell in cells)
    if report.fails_on_warnings:
        case = ElementTree.SubElement(suite, "testcase", classname=report.model.path, name="no warnings")
        ElementTree.SubElement(case, "failure", message=" ".join(report.warnings))
    if report.warnings:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(f"warning: {x}" for x in report.warnings)
    return suite


def junit_text(suites: Sequence[ElementTree.Element]) -> str:
    root = ElementTree.Element("testsuites")
    for suite in suites:
        for key, path in _COUNTED.items():
            suite.set(key, str(len(suite.findall(path))))
        suite[:] = sorted(suite, key=lambda part: part.tag != "testcase")  # The schema wants the cases first.
        root.append(suite)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    allowed = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{allowed}\n'
