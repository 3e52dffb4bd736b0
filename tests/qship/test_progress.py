import time

from qship.terminal.console import progress


def test_only_the_innermost_slow_stage_is_shown(capsys, monkeypatch):
    monkeypatch.setattr("qship.terminal.console.IN_A_LOG", (0.2, 60))
    with progress("Outer"), progress("Inner", 8) as advance:
        advance(2)
        time.sleep(1)
    monkeypatch.setattr("qship.terminal.console.IN_A_LOG", (60, 60))
    with progress("Quick"):
        pass
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Inner (25%, ")
