"""The page's sources, joined so that they can stand inside it."""

import re
from pathlib import Path

SOURCES = Path(__file__).parent
_IMPORT = re.compile(r'^import \{[\w\s,]*\} from "\./(\w+\.js)";$', re.MULTILINE)


def bundled_script(entry: str) -> str:
    """Each module follows those that it imports. They share one scope, so their top-level names differ."""
    texts: dict[str, str] = {}

    def add(name: str) -> None:
        text = (SOURCES / name).read_text("utf-8")
        for imported in _IMPORT.findall(text):
            if imported not in texts:
                add(imported)
        texts[name] = re.sub(r"(?m)^export ", "", _IMPORT.sub("", text))

    add(entry)
    return _compact("\n".join(texts.values()))


def compact_style() -> str:
    return _compact((SOURCES / "page.css").read_text("utf-8"))


def _compact(text: str) -> str:
    """Takes out types, comments and indentation."""
    lines = (line.strip() for line in re.sub(r"(?s)/\*[* ].*?\*/ ?", "", text).splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("//"))
