"""The page's sources as the few files that a browser downloads.

Sent one by one, with their comments, headers and revalidations, they would be twice the size. A bundler
from npm would make every build need Node.js, so the sources keep to what these patterns read: named imports
and exports of declarations, no cycles, and no comment marks inside strings.
"""

import re
from collections.abc import Sequence
from pathlib import Path

IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.-]+)";$', re.MULTILINE)
EXPORT = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)
STYLESHEET = re.compile(r' *<link rel="stylesheet" href="([\w.-]+)[^"]*">\n')
COMMENT = re.compile(r"/\*.*?\*/ ?|(?:^| )// [^\n]*|^//$|<!--.*?-->", re.DOTALL | re.MULTILINE)


def bundle_script(entry: str, folders: Sequence[Path]) -> str:
    """Each module runs in a function of its own, after those that it imports."""
    modules: dict[str, str] = {}

    def add(name: str) -> str:
        variable = re.sub(r"\W", "_", name)
        if name not in modules:
            path = next(folder / name for folder in folders if (folder / name).exists())
            source = IMPORT.sub(lambda found: f"const {found[1]} = {add(found[2])};", _read(path))
            names = ", ".join(found[2] for found in EXPORT.finditer(source))
            body = EXPORT.sub(r"\1", source)
            modules[name] = f"const {variable} = (() => {{\n{body}return {{ {names} }};\n}})();\n"
        return variable

    add(entry)
    return "".join(modules.values())


def bundle_page(path: Path) -> dict[str, str]:
    """Return the page, and all its style sheets joined under the name of the first."""
    page = _read(path)
    first, *others = STYLESHEET.finditer(page)
    styles = "".join(_read(path.with_name(link[1])) for link in (first, *others))
    return {path.name: page[: first.end()] + STYLESHEET.sub("", page[first.end() :]), first[1]: styles}


def _read(path: Path) -> str:
    lines = COMMENT.sub("", path.read_text("utf-8")).splitlines()
    return "".join(f"{line.strip()}\n" for line in lines if line.strip())
