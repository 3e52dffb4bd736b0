"""For `make lint`: private modules stay private, and the toolchain knows no game."""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("qship", "model", "train", "verify", "export", "web_demo", "examples", "benchmarks")
GAME = re.compile(
    r"(?<![a-z])(discs?|connect ?4|(?<!own )(?<!your )(?<!on a )boards?)(?![a-z])", re.IGNORECASE
)
RELEASED_KEYWORD = re.compile(r"(plan|settings)\.boards|boards=")


def private_imports(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in node.names:
                home, *parts = f"{getattr(node, 'module', None) or ''}.{name.name}".strip(".").split(".")
                if home in PACKAGES and home != package and any(re.match("_[^_]", part) for part in parts):
                    yield node.lineno, f"{'.'.join([home, *parts])} is private to {home}"


def game_words(source):
    for number, line in enumerate(source.splitlines(), 1):
        if found := GAME.search(RELEASED_KEYWORD.sub("", line)):
            yield number, f"{found[0]!r} belongs to a Domain"


def breaches():
    for package in PACKAGES:
        for path in sorted((ROOT / package).rglob("*.py")):
            source, name = path.read_text(encoding="utf-8"), path.relative_to(ROOT).as_posix()
            found = list(private_imports(source, package))
            if package in ("export", "verify") and name != "verify/builtin.py":
                found += game_words(source)
            yield from (f"{name}:{line}: {what}" for line, what in found)


if __name__ == "__main__":
    sys.exit("\n".join(breaches()) or None)
