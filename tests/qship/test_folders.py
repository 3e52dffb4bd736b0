"""A folder of outputs is replaced whole or not at all."""

import shutil
import subprocess
import sys

import pytest
from torch import nn

from qship import BadInputError
from qship.storage.folders import replace_folder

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
        "import resource, pathlib; from qship.storage.folders import replace_folder\n"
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


def test_a_c_folder_keeps_the_users_build_file_and_nothing_of_an_earlier_export(ship, micro, tmp_path):
    if not micro:
        pytest.skip("tflite-micro has no build for this platform")

    def files_after_export(**options):
        ship(nn.Linear(3, 2), tmp_path, "c", **options)
        return {name for name, text in content(tmp_path).items() if text}

    assert {"CMakeLists.txt", "linear_ops.h"} < files_after_export()
    assert files_after_export(standalone=True) == {"linear.c", "linear.h", "self_test/linear_self_test.c"}
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    assert "self_test/linear_self_test.c" not in files_after_export()
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"
