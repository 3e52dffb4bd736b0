"""The page's modules, called in Chromium and held against Python."""

import csv

import numpy as np
import pytest

from model.board import CELLS, Positions, has_four
from model.scored_positions import POSITIONS_PATH
from tests.web_demo.support import position_of, positions_of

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


@pytest.fixture
def page(modules, linear_site):
    page = modules(linear_site)
    page.call("""self.POOR = async () => [0.2, 0.1, 0, -0.1, 0, 0.1, 0.2];
        self.PROOFS_ONLY = async (share) => share > 0.5 && share < 1;""")
    return page


def scored(is_wanted, step=10):
    rows = [row for row in csv.reader(POSITIONS_PATH.read_text().splitlines()[1:]) if is_wanted(row[0])][
        ::step
    ]
    return [row[0] for row in rows], np.array([[float(cell or "nan") for cell in row[1:]] for row in rows])


def test_rules_and_encoding_agree_with_python(page):
    games = [*random_games(120), DRAWN_GAME]
    rows = page.call(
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
    moves = page.call(
        """const network = async () => [9, 8, 0.1, 0.3, 0.2, 0, Infinity];
        const position = Position.parse("111111222222777777");
        const tries = (level) =>
            Array.from({ length: 200 }, () => chooseMove(network, position, level, () => false));
        return Promise.all(["network", "easy", "search"].map((level) => Promise.all(tries(level))));""",
    )
    bare, easy, searched = map(set, moves)
    assert (bare, easy) == ({3}, {2, 3, 4, 5})
    assert searched <= easy


def test_the_solver_knows_the_result_of_every_move(page):
    """With a network that gives poor advice, and a table that earlier questions have filled."""
    games, scores = scored(lambda game: len(game) >= 16)
    results = page.call(
        """const can = (position, target) => prove(POOR, position, target, async () => true);
        const results = [];
        for (const position of argument.map(Position.parse)) {
            for (const next of position.legal.map((column) => position.after(column))) {
                results.push(1 - (await can(next, 0)) - (await can(next, 1)));
            }
        }
        return results;""",
        games,
    )
    assert results == np.sign(scores[~np.isnan(scores)]).tolist()


def test_search_plays_a_sound_move_against_the_networks_advice_and_wins_quickly(page):
    games, scores = scored(lambda game: not 4 < len(game) < 16)
    chosen = page.call(
        """const chosen = [];
        for (const each of argument.map(Position.parse)) chosen.push(await search(POOR, each, PROOFS_ONLY));
        return chosen;""",
        games,
    )
    got, best = scores[np.arange(len(games)), chosen], np.nanmax(scores, axis=1)
    assert (np.sign(got) == np.sign(best)).all()
    late = np.array([len(game) > 4 for game in games])
    quick = late & (best >= np.array([(CELLS + 1 - len(game)) // 2 - 4 for game in games]).clip(1))
    assert quick.sum() > 20
    assert (got == best)[quick].all()


def test_search_puts_off_a_loss_and_stops_when_its_time_is_up(page):
    block, stopped = page.call(
        """let left = 300;
        const stopped = await search(POOR, Position.parse("444443"), async () => left-- > 0);
        const isBefore = async (share) => share > 0.5 && left++ < 99;
        return [await search(POOR, Position.parse("41414"), isBefore), stopped];"""
    )
    assert block == 3
    assert stopped in range(7)


def test_the_table_of_openings_agrees_with_the_scored_positions(page):
    games, scores = scored(lambda game: len(game) <= 5, step=1)
    results = page.call("return argument.map((game) => openingResult(Position.parse(game)));", games)
    assert results == np.sign(np.nanmax(scores, axis=1)).tolist()


def test_the_analysis_finds_the_one_mistake_of_a_game_that_is_played_out_perfectly(page):
    """From a scored position, a move that turns a win or a draw into a loss, or a win into a draw."""
    games, scores = scored(lambda game: len(game) >= 18)
    verdicts = page.call(
        """const verdicts = [];
        for (const game of argument) {
            let end = Position.parse(game);
            while (!end.over) end = end.after(await search(POOR, end, PROOFS_ONLY));
            verdicts.push(await analyse(POOR, end, async () => true));
        }
        return verdicts;""",
        [f"{game}{np.nanargmin(row) + 1}" for game, row in zip(games, scores, strict=True)],
    )
    for game, row, verdict in zip(games, np.sign(scores), verdicts, strict=True):
        assert verdict["ply"] == len(game)
        assert row[verdict["better"]] > np.nanmin(row)


def test_an_analysis_that_runs_out_of_time_names_no_better_move(page):
    verdict = page.call("return analyse(POOR, Position.parse(argument), async () => false);", "724141414")
    assert verdict == {"ply": 7}


def test_the_move_that_lost_sooner_has_a_column_that_holds_out_longer(page):
    """From a scored position, the quickest loss. Then both sides play perfectly, so no later move counts."""
    games, scores = scored(lambda game: len(game) >= 24)
    games, scores = zip(
        *((g, row) for g, row in zip(games, scores, strict=True) if np.nanmin(row) < 0), strict=True
    )
    found = page.call(
        """const found = [];
        const always = async () => true;
        for (const game of argument) {
            let end = Position.parse(game);
            while (!end.over) {
                let [target, column] = [42];
                for (; column === undefined; target--) {
                    for (const each of end.legal) {
                        if (!(await prove(POOR, end.after(each), 1 - target, always))) column ??= each;
                    }
                }
                end = end.after(column);
            }
            const from = (verdict) => findHastening(POOR, end, { ply: game.length - 1, ...verdict }, always);
            found.push([await from({}), await from({ better: 0 })]);
        }
        return found;""",
        [f"{game}{np.nanargmin(row) + 1}" for game, row in zip(games, scores, strict=True)],
    )
    assert len(games) > 20
    for game, row, (hastening, later) in zip(games, scores, found, strict=True):
        assert (hastening["ply"], later) == (len(game), None)
        assert row[hastening["better"]] > np.nanmin(row)


def test_memory_is_flat_over_10_000_inferences(page):
    page.call(
        """const [{ loadRuntime }, { download, readManifest }] = await Promise.all(
            ["litert", "site"].map((name) => import(`./${name}.js`)));
        const manifest = await readManifest();
        const read = (file) => download(file, () => {});
        // LiteRT.js runs here too, where the garbage collector can be asked to run.
        const runtime = await loadRuntime((name) => read(manifest.runtime.files[name]));
        const { run } = await runtime.open(await read(manifest.model));
        const network = (position) => run([{ values: position.encode(), shape: [1, 6, 7] }]);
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
    session = page.page.context.new_cdp_session(page.page)

    def memory_after(count):
        wasm = page.call("return infer(argument);", count)
        session.send("HeapProfiler.collectGarbage")
        return np.array([wasm, session.send("Runtime.getHeapUsage")["usedSize"]])

    warm = memory_after(3000)
    growth = memory_after(10_000) - warm
    assert (growth < [16_000, 200_000]).all()
