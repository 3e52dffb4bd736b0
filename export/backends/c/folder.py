"""People export C into a folder that holds their own sources, and earlier exports."""

from pathlib import Path

from export.backends.c.sources import NOTICE

CMAKE = "CMakeLists.txt"


def own_files(folder: Path, name: str) -> list[str]:
    """What an earlier export of this model wrote there, for Micro or standalone."""
    names = [f"{name}_ops.h", f"{name}_example.cc", f"self_test/{name}_self_test.c", CMAKE]
    texts = {each: (folder / each).read_bytes() for each in names if (folder / each).is_file()}
    return [
        each
        for each, text in texts.items()
        if NOTICE.strip("/* ").encode() in text
        and (each != CMAKE or f"project({name}_model".encode() in text)
    ]
