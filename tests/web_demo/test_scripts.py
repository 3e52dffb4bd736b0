"""The page's modules, called in Chromium and held against Python."""

import numpy as np
import pytest

from model.board import CELLS, Positions, has_four
from model.players import CERTAIN, RandomPlayer, SearchPlayer
from tests.web_demo.support import position_of

IMPORTS = """const [{ Position }, { Engine }, { search }, { chooseMove }] = await Promise.all(
    ["rules", "engine", "search", "players"].map((name) => import(`./${name}.js`)));"""
DRAWN_GAME = "561742546335725124155367633227324474711661"


def random_games(count):
    """Every moment of `count` games. Half of them avoid winning while they can, and so grow long."""
    rng, moments = np.random.default_rng(0), [""]
    for game in range(count):
        moves, won = "", False
        while not won and len(moves) < CELLS:
            position = position_of(moves)
            wins = position.winning_moves()[0]
            column = np.where(position.legal()[0], rng.random(7) - game % 2 * wins, -2).argmax()
            moves, won = f"{moves}{column + 1}", wins[column]
            moments.append(moves)
    return moments


def positions_of(games):
    return Positions.from_moves([int(digit) - 1 for digit in game] for game in games)


@pytest.fixture
def page(visit, url):
    page = visit().page
    page.route(
        "**/blank", lambda route: route.fulfill(content_type="text/html", body="<link rel=icon href=data:,>")
    )
    page.goto(f"{url}blank")
    return page


def call(page, body, argument=None):
    return page.evaluate(f"async (argument) => {{ {IMPORTS} {body} }}", argument)


def test_rules_and_encoding_agree_with_python(page):
    games = [*random_games(120), DRAWN_GAME]
    rows = call(
        page,
        """return argument.map(Position.parse).map((p) => [
            p.encode().map((x) => x + 1).join(""), p.won, p.over, p.legal.join(""), p.winningMoves.join(""),
            p.line.join(" ")].join()).join(";");""",
        games,
    ).split(";")
    positions = positions_of(games)
    facts = zip(
        positions.boards(),
        has_four(positions.opponent),
        positions.legal(),
        positions.winning_moves(),
        strict=True,
    )
    for game, row, (board, won, legal, wins) in zip(games, rows, facts, strict=True):
        over = won or len(game) == CELLS
        columns = ["".join(map(str, np.flatnonzero(mask & (not over)))) for mask in (legal, wins)]
        *got, line = row.split(",")
        cells = "".join(str(int(cell) + 1) for cell in board.ravel())
        assert got == [cells, str(won).lower(), str(over).lower(), *columns], game
        marked = np.isin(np.arange(CELLS), list(map(int, line.split()))).reshape(board.shape)
        assert (board[marked] == -1).all()
        assert has_four(Positions.from_boards(marked[None]).mover)[0] == won


def test_no_level_plays_a_full_column_and_easy_strays(page):
    moves = call(
        page,
        """const network = async () => [9, 8, 0.1, 0.3, 0.2, 0, Infinity];
        const position = Position.parse("111111222222777777");
        const tries = (level) =>
            Array.from({ length: 200 }, () => chooseMove(network, position, level, () => false));
        return Promise.all(["network", "easy", "search"].map((level) => Promise.all(tries(level))));""",
    )
    bare, easy, searched = map(set, moves)
    assert (bare, easy) == ({3}, {2, 3, 4, 5})
    assert searched <= easy


def test_search_finds_forced_wins_against_the_networks_advice(page):
    games = sorted(set(random_games(60)))
    positions = positions_of(games)
    quiet = (
        ~has_four(positions.opponent) & ~positions.winning_moves().any(axis=1) & positions.legal().any(axis=1)
    )
    wins = SearchPlayer(RandomPlayer(), 3).scores(positions[quiet]) > CERTAIN / 2
    games, wins = np.array(games)[quiet][wins.any(axis=1)].tolist(), wins[wins.any(axis=1)]
    chosen = call(
        page,
        """const chosen = [];
        for (const game of argument) {
            let left = 3000;
            const network = async () => [0.2, 0.1, 0, -0.1, 0, 0.1, 0.2];
            chosen.push(await search(network, Position.parse(game), async () => left-- > 0));
        }
        return chosen;""",
        games,
    )
    # It may prove a slower win first, so Python looks deeper wherever the choice is not a quickest win.
    other = np.flatnonzero(~wins[np.arange(len(games)), chosen])
    deeper = SearchPlayer(RandomPlayer(), 7).scores(positions_of(games)[other])
    assert len(games) > 20
    assert (deeper[np.arange(len(other)), np.array(chosen)[other]] > CERTAIN / 2).all()


def test_memory_is_flat_over_10_000_inferences(page):
    call(
        page,
        """const [{ loadRuntime }, { asNetwork }, { download, readManifest }] = await Promise.all(
            ["litert", "network", "site"].map((name) => import(`./${name}.js`)));
        const manifest = await readManifest();
        const read = (file) => download(file, "default", () => {});
        // The worker's modules run here too, where the garbage collector can be asked to run.
        const runtime = await loadRuntime((name) => read(manifest.runtime.files[name]));
        const network = asNetwork(await runtime.open(await read(manifest.model)));
        const engine = new Engine();
        await engine.load();
        globalThis.infer = async (count) => {
            for (let done = 0; done < count; done += 100) {
                const positions = Array.from({ length: 100 }, (_, index) => Position.from([index % 7]));
                for (const position of positions) await network(position);
                await Promise.all(positions.map((position) => engine.evaluate(position)));
            }
            return runtime.heapBytes();
        };""",
    )
    session = page.context.new_cdp_session(page)

    def memory_after(count):
        wasm = page.evaluate(f"infer({count})")
        session.send("HeapProfiler.collectGarbage")
        return np.array([wasm, session.send("Runtime.getHeapUsage")["usedSize"]])

    warm = memory_after(3000)
    growth = memory_after(10_000) - warm
    assert (growth < [16_000, 200_000]).all()
