"""The report for programs: versioned JSON, and JUnit XML."""

import json
import math
import re
from dataclasses import asdict
from typing import Any
from xml.etree import ElementTree

from qship import __version__
from qship.results import ERROR_EDGES, Report
from verify.reports.text import HEADER, explanation, table_row

FORMAT, VERSION = "qship-verify-report", 1


def as_json(report: Report) -> str:
    head = {"format": FORMAT, "version": VERSION, "qship": __version__, "passed": report.passed}
    content = head | asdict(report) | {"histogram_edges": ERROR_EDGES}
    return json.dumps(_without_infinity(content), indent=2, allow_nan=False) + "\n"


def _without_infinity(value: Any) -> Any:
    """JSON has no word for it, so it becomes null."""
    if isinstance(value, dict):
        return {key: _without_infinity(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_infinity(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_junit(report: Report) -> str:
    statuses = [result.status for result in report.results]
    # A skipped runtime that fails the command must not look green.
    unavailable = "error" if report.status == 3 else "skipped"
    counts = {"tests": len(statuses), "failures": statuses.count("fail"), "errors": 0, "skipped": 0}
    counts["errors" if unavailable == "error" else "skipped"] = statuses.count("unavailable")
    counts["tests"] += report.fails_on_warnings
    counts["failures"] += report.fails_on_warnings
    root = ElementTree.Element("testsuites")
    totals = {key: str(count) for key, count in counts.items()}
    suite = ElementTree.SubElement(root, "testsuite", totals, name=f"qship verify {report.model.path}")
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
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    allowed = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{allowed}\n'
