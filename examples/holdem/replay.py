"""Showing a history with the derived state beside each event."""

from collections.abc import Iterator

from examples.holdem import events as ev
from examples.holdem.history import read_events
from examples.holdem.round_info import RoundSnapshot
from qship import BadInputError

EVENT_WIDTH = 42


def replay(text: str, source: str, only_hand: int | None = None) -> Iterator[str]:
    events: list[ev.Event] = []
    is_shown = any_shown = False
    for event, state in read_events(text, source):
        if isinstance(event, ev.HandStart):
            events, is_shown = [], only_hand in (None, event.number)
            if is_shown and any_shown:
                yield ""
        events.append(event)
        if is_shown:
            any_shown = True
            title = str(event).partition("\n")[0]
            line = f"{title:{EVENT_WIDTH}} | {' | '.join(_facts(RoundSnapshot.of(state, events)))}"
            # A name must not be able to send commands to the terminal.
            yield "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
    if not any_shown:
        raise BadInputError(f"{source} has no hand #{only_hand}.", "Leave out --hand to see them all.")


def _facts(now: RoundSnapshot) -> Iterator[str]:
    latest = now.events[-1]
    if isinstance(latest, ev.HandStart):
        yield f"blinds ${now.blinds[0]}/${now.blinds[1]}"
    elif isinstance(latest, ev.Sit | ev.Button):
        yield f"{len(now.players)} seated, {len(now.remaining)} dealt in"
        if now.button:
            yield f"button at seat {now.button}"
    elif isinstance(latest, ev.HandEnd):
        yield ", ".join(
            f"{sit.player} ${now.chips[sit.player]} ({now.chips[sit.player] - sit.chips:+})"
            for sit in now.players
        )
    else:
        yield now.street.name.lower() + (f" {ev.show_cards(now.board)}" if now.board else "")
        yield f"pot ${now.pot}"
        if now.to_act:
            options = [f"${now.to_call} to call" if now.to_call else "may check"]
            if now.min_raise:
                options.append(f"min {'raise to' if now.bets else 'bet'} ${now.min_raise}")
            yield f"{now.to_act} to act: {', '.join(options)}"
        yield "in: " + ", ".join(f"{x} (all-in)" if x in now.all_in else x for x in now.remaining)
