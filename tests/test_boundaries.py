from tests.boundaries import game_words, private_imports


def test_breaches_are_found():
    source = (
        "from verify._search import Search\nfrom model import _board\nimport export._summary\nimport torch._C"
    )
    assert [line for line, _ in private_imports(source, "export")] == [1, 2]
    assert [line for line, _ in game_words("plan.boards\nis_board(x)\nkeyboard")] == [2]
