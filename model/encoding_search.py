"""Finding a network's encoding by how it plays. Parity cannot, since every runtime gets the same planes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from model.board import BOARD_SHAPE, CELLS
from model.encoding import PLANES, Encoding
from model.puzzles import Attempt, QValues, puzzles_among
from qship import BadInputError
from qship.arrays import Shape
from qship.formats.signature import show_shape
from qship.settings.reading import ModelOptions
from qship.terminal.console import note, warn

PlayerFor = Callable[[Encoding], QValues]  # Raises BadInputError if the network does not take it.

_SIDES = (("mover", "opponent"), ("opponent", "mover"), ("first", "second"), ("second", "first"))
_TURNS = ("turn", "signed-turn")
USUAL_PLANES: tuple[tuple[str, ...], ...] = (
    *((name,) for name in ("board", "signed", "coded", "coded-mover")),
    *_SIDES,
    *itertools.product(("signed", "coded"), _TURNS),
    *((*sides[:at], "empty", *sides[at:]) for sides in _SIDES for at in (2, 0, 1)),
    *((*sides, last) for sides in _SIDES[::2] for last in (*_TURNS, "ones", "zeros")),
    *((*sides, "empty", turn) for sides in _SIDES[::2] for turn in _TURNS),
)
_CLEARLY, _PERHAPS = 3.5, 1.0  # A clear lead and a possible one, in standard deviations.
_HEATS, _FINAL = 1000, 5000  # These count positions. Only the leaders of the heats play the final.
_PLAYS_WELL = 0.85
_FINALISTS = 6


def settle_encoding(
    options: ModelOptions, player_for: PlayerFor, name: str, declared: Shape | None = None
) -> Encoding:
    """Read the flags, and work out `auto`. `declared` is the shape of a position, if a file states it."""
    declared = declared or (tuple(options.usual_shapes[0][1:]) if options.input_shapes else None)
    dtype = options.input_types[0] if options.input_types and options.input_types[0] != "float" else "float32"
    stated = Encoding(tuple(options.planes), options.top_row_first, dtype=dtype)
    if stated.planes == ("auto",):
        return _clear_winner(stated, declared, player_for, name)
    if unknown := [plane for plane in stated.planes if plane not in PLANES]:
        raise BadInputError(
            f"There is no plane {unknown[0]!r}.", f"Give auto, or choose from: {', '.join(PLANES)}."
        )
    return _with_shape(stated, declared, player_for)


def plays_the_game(encoding: Encoding, player_for: PlayerFor, name: str | None) -> bool:
    """Tell whether it takes immediate wins. Given its name, warn if another encoding plays much better."""
    own = puzzles_among(_HEATS).attempt(player_for(encoding))
    if name and own.wins < _PLAYS_WELL:
        heats = _ranked([x for x in _variants(encoding) if x != encoding], player_for, _HEATS)
        if leaders := [x for x, attempt in heats.items() if attempt.lead_over(own) > _PERHAPS]:
            final = _ranked([encoding, *leaders[:3]], player_for, _FINAL)
            best, given = next(iter(final)), final[encoding]
            if final[best].shows_skill and final[best].lead_over(given) > _CLEARLY:
                warn(
                    f"The encoding of {name} is probably wrong. With {encoding.flags} it {given}"
                    f"{'' if given.shows_skill else ', no more often than chance'}. "
                    f"With {best.flags} it {final[best]}."
                )
    return own.takes_wins


def _ranked(encodings: Iterable[Encoding], player_for: PlayerFor, positions: int) -> dict[Encoding, Attempt]:
    attempts = {x: puzzles_among(positions).attempt(player_for(x)) for x in encodings}
    return dict(sorted(attempts.items(), key=lambda pair: -pair[1].points))


def _variants(encoding: Encoding) -> Iterator[Encoding]:
    count = len(encoding.planes) or 1
    own = [planes for planes in USUAL_PLANES if len(planes) == count]
    for planes in dict.fromkeys([encoding.planes, *own]):
        if planes != ("board",) or encoding.planes:
            yield from (replace(encoding, planes=planes, top_row_first=top) for top in (False, True))


def _with_shape(encoding: Encoding, declared: Shape | None, player_for: PlayerFor) -> Encoding:
    count, errors = len(encoding.planes) or 1, []
    if declared and math.prod(declared) != count * CELLS:
        raise BadInputError(
            f"The network takes {show_shape((None, *declared))}, and with {encoding.flags} it would get "
            f"{count} {'plane' if count == 1 else 'planes'} of (6,7).",
            "Name one plane for each that it takes, or give --planes auto.",
        )
    stacked = [(count, *BOARD_SHAPE)] if encoding.planes else []
    usual = [
        *stacked,
        BOARD_SHAPE if count == 1 else (*BOARD_SHAPE, count),
        (count * CELLS,),
        (count, *BOARD_SHAPE),
    ]
    for shape in [declared] if declared else dict.fromkeys(usual):
        try:
            player_for(shaped := replace(encoding, shape=shape))
            return shaped
        except BadInputError as error:
            errors.append(error)
    raise errors[0]


def _clear_winner(stated: Encoding, declared: Shape | None, player_for: PlayerFor, name: str) -> Encoding:
    candidates, errors = list[Encoding](), []
    for planes in {len(planes): planes for planes in reversed(USUAL_PLANES)}.values():
        try:
            candidates += _variants(_with_shape(replace(stated, planes=planes), declared, player_for))
        except BadInputError as error:
            errors.append(error)
    if not candidates:
        raise next((error for error in errors if "--q-output" in error.remedy), None) or BadInputError(
            f"{name} takes none of the usual encodings, which have 1 to 4 planes.",
            "Name its planes with --planes, give their shape with --input-shape, or write a --wrapper.",
        )
    candidates = [x for x in candidates if x.top_row_first or not stated.top_row_first]
    heats = _ranked(candidates, player_for, _HEATS)
    close = [x for x, attempt in heats.items() if next(iter(heats.values())).lead_over(attempt) <= _CLEARLY]
    final = _ranked(close[:_FINALISTS], player_for, _FINAL)
    width = max(len(x.flags) for x in heats)
    lines = [f"  {x.flags:<{width}}  {attempt}" for x, attempt in (final | heats | final).items()]
    note("\n".join([f"How {name} plays with each usual encoding:", *lines]))
    winner, best = next(iter(final.items()))
    if not best.shows_skill:
        raise BadInputError(
            f"There is no clear winner: with every usual encoding, {name} plays no better than chance.",
            "It is weak, or its encoding is unusual. Name its planes with --planes, or write a --wrapper.",
        )
    for rival, attempt in final.items():
        # Encodings that differ only in what the network ignores are one and the same.
        if (attempt.solved != best.solved).any() and best.lead_over(attempt) <= _CLEARLY:
            raise BadInputError(
                f"There is no clear winner: {name} plays about as well with {winner.flags} "
                f"as with {rival.flags}.",
                "Look at the code that trained it, and give one of them in place of --planes auto.",
            )
    note(f"Taking {winner.flags}")
    return winner
