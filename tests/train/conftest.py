from types import SimpleNamespace

import pytest

from train.cli import main


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """The command in this process, which saves importing torch for each call."""
    monkeypatch.chdir(tmp_path)

    def run_main(*words):
        status = main([str(word) for word in words], "train")
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_main
