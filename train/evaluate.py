"""`train eval`: one player against the solver, against itself and against the built-in players."""

import argparse
from dataclasses import asdict

from model.scored_positions import PHASES, POSITIONS_PATH, MoveRates, read_scored_positions
from qship.settings.declaring import taken_from
from qship.settings.reading import ModelOptions
from qship.terminal.console import print_table, progress_bar
from train.contests import MATCH_HEADER, match_cells, match_fields
from train.file_players import open_player, require_flags_taken
from train.games import Match, MirrorScore, mirror_score, play_match
from train.reports import Reporter, printable

OPPONENTS = ("random", "greedy", "search4")


def eval_command(args: argparse.Namespace) -> None:
    positions = args.positions or POSITIONS_PATH
    reporter = Reporter(args, [args.model, positions])
    test_set = read_scored_positions(positions)
    options = taken_from(args, ModelOptions)
    entrants = [open_player(name, options) for name in (args.model, args.mirror_reference)]
    require_flags_taken(options, entrants)
    player, reference = (entrant.player for entrant in entrants)
    with progress_bar() as bar:
        task = bar.add_task("Evaluating", total=1 + len(OPPONENTS))
        rates = test_set.rates(player)
        mirror = mirror_score(player, args.seed, share=args.mirror_share, reference=reference)
        matches = {}
        for name in OPPONENTS:
            bar.advance(task)
            matches[name] = play_match(player, open_player(name, options).player, args.seed)
    content = {
        "player": args.model,
        "seed": args.seed,
        "positions": str(args.positions or POSITIONS_PATH.name),
        "moves": {phase: asdict(rate) for phase, rate in rates.items()},
        "mirror": {**asdict(mirror), "share": args.mirror_share, "reference": args.mirror_reference},
        "matches": {name: match_fields(match) for name, match in matches.items()},
    }
    reporter.report("eval", content, lambda: _show(args.model, rates, mirror, matches))


def _show(name: str, rates: dict[str, MoveRates], mirror: MirrorScore, matches: dict[str, Match]) -> None:
    print(f"{printable(name)}\n")
    print_table(
        ("phase", "discs", "positions", "best move", "sound move"),
        [
            (
                phase,
                f"{PHASES[phase][0]}-{PHASES[phase][-1]}",
                f"{r.positions:,}",
                f"{r.best:.1%}",
                f"{r.sound:.1%}",
            )
            for phase, r in rates.items()
        ],
    )
    print()
    print_table(("against", *MATCH_HEADER), [(name, *match_cells(match)) for name, match in matches.items()])
    print(
        f"\nMirror score {mirror.score:.3f}: won {mirror.win_ratio:.1%}, lost {mirror.loss_ratio:.1%}, "
        f"illegal {mirror.illegal_ratio:.1%}, "
        f"in {mirror.games} games of {mirror.mean_length:.1f} moves on average."
    )
