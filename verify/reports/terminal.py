"""The report in the terminal."""

from qship.results import Report
from qship.terminal.console import print_table
from verify.reports.text import HEADER, explanation, headline, remarks, table_row, tally


def print_report(report: Report) -> None:
    print(f"Reference: {headline(report)}", *remarks(report), sep="\n")
    for file in report.files:
        results = [result for result in report.results if result.file == file.path]
        rtols = sorted({f"{output.rtol:g}" for result in results for output in result.outputs})
        print(f"\n{file.path} ({results[0].precision}{', rtol ' + ' and '.join(rtols) if rtols else ''})")
        print_table(HEADER[1:], [table_row(result)[1:] for result in results], left=(0, 1))
        for result in results:
            if lines := explanation(result):
                print(f"{result.runtime}: " + "\n  ".join(lines))
    print()
    for warning in report.warnings:
        print(f"warning: {warning}")
    print(f"{tally(report)}, and --strict fails on a warning" if report.fails_on_warnings else tally(report))
