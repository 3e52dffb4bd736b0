"""Reading site-style hand histories back into events."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator

from examples.holdem import events as ev
from examples.holdem.cards import Cards
from examples.holdem.rules import HandState, RuleError
from qship import BadInputError

FORMAT_VERSION = 1
VERSION_LINE = f"History Format: {FORMAT_VERSION}"

MONEY = r"\$? ?(\d[\d,.'\u2019 ]*?)"
ALL_IN = r"( \(all[- ]in\))?"
CARDS = r"\[([^\]]*)\]"
SEPARATOR = r"[,.'\u2019 ]"


def plain_text(line: str) -> str:
    """Give accents and spaces one spelling. Files that were joined hold a BOM in the middle too."""
    return " ".join(unicodedata.normalize("NFC", line.replace("\ufeff", "")).split())


def _chips(text: str) -> int:
    # Chips are whole, so a point before three digits can only separate thousands.
    whole = re.sub(r"[.,]00?$", "", text)
    if not re.fullmatch(rf"\d{{1,18}}|[1-9]\d{{0,2}}({SEPARATOR}\d{{2,3}}){{0,4}}{SEPARATOR}\d{{3}}", whole):
        raise RuleError(f"{text} is not a whole number of chips")
    return int(re.sub(SEPARATOR, "", whole))


def _cards(text: str) -> Cards:
    return tuple(card.capitalize() for card in text.replace("10", "T").replace(",", " ").split())


def _blind(name: str, kind: str, amount: str, all_in: str | None) -> ev.Blind:
    return ev.Blind(name, "big" if kind.lower() == "big" else "small", _chips(amount), bool(all_in))


def _wager(kind: type[ev.Call | ev.Bet | ev.Raise]) -> Callable[..., ev.Event]:
    return lambda name, total, all_in: kind(name, _chips(total), bool(all_in))


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


LinePatterns = dict[re.Pattern[str], Callable[..., ev.Event]]

PLAYER_LINES: LinePatterns = {
    _pattern(r"(.+) folds"): ev.Fold,
    _pattern(r"(.+) checks"): ev.Check,
    _pattern(rf"(.+) calls {MONEY}{ALL_IN}"): _wager(ev.Call),
    _pattern(rf"(.+) bets {MONEY}{ALL_IN}"): _wager(ev.Bet),
    _pattern(rf"(.+) raises to {MONEY}{ALL_IN}"): _wager(ev.Raise),
    _pattern(rf"(.+) posts (small|big) blind \({MONEY}\){ALL_IN}"): _blind,
    _pattern(rf"(.+) shows {CARDS}"): lambda name, cards: ev.Show(name, _cards(cards)),
    _pattern(rf"(.+) wins {MONEY}"): lambda name, amount: ev.Win(name, _chips(amount)),
}
TABLE_LINES: LinePatterns = {
    _pattern(rf"Seat (\d{{1,9}}): (.+) [-\u2013\u2014] {MONEY}( \(away from table\))?"): (
        lambda seat, name, chips, away: ev.Sit(name, int(seat), _chips(chips), bool(away))
    ),
    _pattern(r"Button is at seat (\d{1,9})"): lambda seat: ev.Button(int(seat), moved=False),
    _pattern(r"Moving Button to seat (\d{1,9})"): lambda seat: ev.Button(int(seat)),
    _pattern(rf"Dealing {CARDS} to (.+)"): lambda cards, name: ev.HoleCards(name, _cards(cards)),
    _pattern(rf"Dealing (Flop|Turn|River) {CARDS}"): (
        lambda street, cards: ev.Board(ev.Street[street.upper()], _cards(cards))
    ),
    _pattern(r"End Of Hand #(\d{1,18})"): lambda number: ev.HandEnd(int(number)),
}
START = _pattern(r"Starting Hand #(\d{1,18})")
BLINDS = _pattern(rf"Blinds are now {MONEY} ?/ ?{MONEY}")
SETTING = _pattern(r"(History Format|Game Type|Limit Type): (.+)")
SUPPORTED = {"history format": str(FORMAT_VERSION), "game type": "Hold'em", "limit type": "No Limit"}
# Lines that are meant as events. Passing over one would hide the mistake, or blame a later line.
BROKEN_TABLE_LINE = _pattern(r"Seat \d+:|Dealing .*\[|Blinds are now|(Starting|End Of) Hand #")
BROKEN_ACTION = _pattern(r" (calls|bets|raises|posts|wins|shows) .*[\d$\[]")


def read_events(text: str, source: str = "the history") -> Iterator[tuple[ev.Event, HandState]]:
    """Yield each event, checked against the rules, with the running state of its hand just after it."""
    state = HandState()
    opened: tuple[int, int] | None = None  # The number and the first line of the hand being read.
    is_empty = True
    for line_number, raw in enumerate(re.split(r"\r*\n|\r", text), 1):
        line = plain_text(raw)
        try:
            if start := START.fullmatch(line):
                if opened:
                    raise RuleError(f"hand #{opened[0]} has not ended")
                state, opened, is_empty = HandState(), (int(start[1]), line_number), False
                continue
            event: ev.Event | None
            if blinds := BLINDS.fullmatch(line):
                if opened and state.start:
                    raise RuleError("the blinds are already set")
                event = ev.HandStart(opened[0], _chips(blinds[1]), _chips(blinds[2])) if opened else None
            else:
                event = _read_line(line, state.seats)
            if not event:
                continue
            if not state.start and not isinstance(event, ev.HandStart):
                raise RuleError(f"a '{'Blinds are now' if opened else 'Starting Hand'}' line must come first")
            state.apply(event)
        except RuleError as error:
            raise BadInputError(
                f'{source}, line {line_number}: "{line[:120]}": {error}.',
                "Correct that line, or add the one that is missing before it.",
            ) from None
        opened = None if state.is_over else opened
        yield event, state
    if opened:
        raise BadInputError(
            f"{source}, line {opened[1]}: hand #{opened[0]} starts here but never ends.",
            "The file may be cut short. Copy it again, or remove that hand.",
        )
    if is_empty:
        raise BadInputError(f"{source} holds no hands.", "A hand begins with a line like 'Starting Hand #1'.")


def parse(text: str) -> list[list[ev.Event]]:
    """Return the events of each hand."""
    hands: list[list[ev.Event]] = []
    for event, _ in read_events(text):
        if isinstance(event, ev.HandStart):
            hands.append([])
        hands[-1].append(event)
    return hands


def _read_line(line: str, seated: Collection[str]) -> ev.Event | None:
    stranger = None
    for pattern, build in PLAYER_LINES.items():
        if match := pattern.fullmatch(line):
            if match[1] in seated:
                return build(*match.groups())
            stranger = match[1]
    for pattern, build in TABLE_LINES.items():
        if match := pattern.fullmatch(line):
            return build(*match.groups())
    if setting := SETTING.fullmatch(line):
        expected = SUPPORTED[setting[1].lower()]
        if re.sub(r"\W|texas", "", setting[2].lower()) != re.sub(r"\W", "", expected.lower()):
            raise RuleError(f"this program reads only {setting[1]}: {expected}")
    speakers = [name for name in seated if line.startswith(f"{name} ")]
    if BROKEN_TABLE_LINE.match(line) or any(BROKEN_ACTION.match(line, len(name)) for name in speakers):
        hint = ", such as 'raises to $60'" if " raises " in line else ""
        raise RuleError(f"this is not in the form of an event{hint}")
    if stranger and seated and not speakers and ":" not in stranger:  # Otherwise it is chat.
        raise RuleError(f"{stranger} has no seat")
    return None
