"""A folder of outputs is replaced whole or not at all."""

import shutil
import subprocess
import sys

import pytest

from qship import BadInputError
from qship.folders import replace_folder

OLD = {"net.h": "old", "net.c": "old", "mine.c": "the user's own"}


def content(folder):
    return {
        path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in folder.rglob("*")
    }


def test_other_files_stay(tmp_path):
    replace_folder(tmp_path / "c", OLD)
    replace_folder(tmp_path / "c", {"net.h": "new", "test/a.c": b"new"})
    assert content(tmp_path / "c") == OLD | {"net.h": "new", "test": False, "test/a.c": "new"}


@pytest.mark.skipif(sys.platform == "win32", reason="sets a POSIX limit")
@pytest.mark.parametrize("folder", ["c", "new/c"])
def test_a_full_disk_leaves_what_was_there(tmp_path, folder):
    replace_folder(tmp_path / "c", OLD)
    before = content(tmp_path)
    program = (
        "import resource, pathlib; from qship.folders import replace_folder\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        f"replace_folder(pathlib.Path({folder!r}), {{'net.h': 'new', 'net.c': 'new' * 1000}})"
    )
    done = subprocess.run([sys.executable, "-B", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "File too large" in done.stderr
    assert content(tmp_path) == before


def test_a_rename_that_fails_undoes_the_others(tmp_path, monkeypatch):
    replace_folder(tmp_path, OLD)
    move = shutil.move

    def locked(source, target):
        if source == tmp_path / "net.c":
            raise PermissionError(13, "It is open in another program")
        return move(source, target)

    monkeypatch.setattr(shutil, "move", locked)
    with pytest.raises(BadInputError, match="another program"):
        replace_folder(tmp_path, {"net.h": "new", "test/a.c": "new", "net.c": "new"})
    assert content(tmp_path) == OLD
