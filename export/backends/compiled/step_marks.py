"""Marks around each step of rendered C, by which a profile times it."""

import re

_STEP = re.compile(r"^ +(.*?\b(qs_\w+)\(.*) /\* (\w+) ([\dx]*) \*/$", re.MULTILINE)  # As render.py writes it.


def marked(source: str, template: str) -> tuple[str, list[tuple[str, str, str]]]:
    """The template takes a step's `statement` and `number`. Also returns each step's op, shape and kernel."""
    labels: list[tuple[str, str, str]] = []

    def mark(step: re.Match[str]) -> str:
        labels.append((step[3], step[4], re.sub(r"^qs_|_\d+$", "", step[2])))
        return template.format(statement=step[1], number=len(labels) - 1)

    return _STEP.sub(mark, source), labels
