"""People export C into a folder that holds their own sources, and earlier exports."""

from pathlib import Path

from export.backends.c.sources import NOTICE
from export.backends.naming import c_name, identifier

CMAKE = "CMakeLists.txt"


def self_test_path(name: str) -> str:
    return f"self_test/{name}_self_test.c"


def own_files(folder: Path, model: str) -> list[str]:
    """What an earlier export of this model wrote there, for Micro or standalone, even as math.h."""
    return [each for name in {c_name(model), identifier(model)} for each in _files_of(folder, name)]


def _files_of(folder: Path, name: str) -> list[str]:
    names = [f"{name}{end}" for end in (".c", ".h", "_ops.h", "_example.cc")]
    names += [self_test_path(name), CMAKE]
    texts = {each: (folder / each).read_bytes() for each in names if (folder / each).is_file()}
    return [
        each
        for each, text in texts.items()
        if NOTICE.strip("/* ").encode() in text
        and (each != CMAKE or f"project({name}_model".encode() in text)
    ]
