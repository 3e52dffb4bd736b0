"""Every link in the manual leads somewhere, and every flag and page that is named exists."""

import contextlib
import importlib
import io
import re
from functools import cache

import pytest

from qship.__main__ import PACKAGES
from tests.conftest import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
COMMANDS = [
    *(f"export {target}" for target in ("tflite", "onnx", "c", "wasm", "inspect")),
    *(f"train {contest}" for contest in ("eval", "match", "leaderboard", "play")),
    *("train", "verify", "build", "check", "web build", "web serve"),
]
FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*(?![\w:-])"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """GitHub makes one of each heading."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_dead(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or bool(anchor and anchor not in anchors(target))


def test_every_link_leads_somewhere():
    links = [(x, page) for page in PAGES for x in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))]
    assert len(links) > len(PAGES)
    assert [f"{page.name}: {link}" for link, page in links if is_dead(link, page)] == []


def test_the_readme_lists_every_page():
    linked = (ROOT / "README.md").read_text("utf-8") + (ROOT / "docs/benchmarks.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"{page.name})" not in linked] == []


def test_the_source_names_only_pages_that_exist():
    sources = (
        path for package in ("qship", "model", *PACKAGES.values()) for path in (ROOT / package).rglob("*.py")
    )
    named = {
        link
        for path in sources
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text("utf-8"))
    }
    assert named
    assert [link for link in named if is_dead(link, ROOT / "README.md")] == []


@cache
def flags_of(command):
    first, *rest = command.split()
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit):
        importlib.import_module(f"{PACKAGES[first]}.cli").main([*rest, "--help"], f"qship {first}")
    return set(re.findall(FLAG, printed.getvalue()))


def test_each_command_has_the_flags_of_its_examples():
    text = "\n".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    examples = re.findall(rf"(?m)^qship ({'|'.join(COMMANDS)})\b([^#\n]*)", text)
    assert len(examples) > len(COMMANDS)
    assert [x for x in examples if not set(re.findall(FLAG, x[1])) <= flags_of(x[0])] == []


def test_every_flag_in_the_text_exists():
    """The benchmarks' scripts and the examples have flags of their own."""
    known = set().union(*map(flags_of, COMMANDS))
    for path in (*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("examples/**/*.py")):
        known |= set(re.findall(rf'"({FLAG})"', path.read_text("utf-8")))
    named = {(page.name, flag) for page in PAGES for flag in re.findall(rf"`({FLAG})", prose(page))}
    assert sorted(x for x in named if x[1] not in known) == []
