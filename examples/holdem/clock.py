"""A time limit that holds even for a player that never returns."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from examples.holdem.events import Action, Event, HandEnd, HandStart
from examples.holdem.players import Player
from examples.holdem.turn import Turn

T = TypeVar("T")


class OnTheClock:
    """Runs a player in a thread, which gets its events at its turn and at the end of the hand."""

    def __init__(self, player: Player, seconds: float) -> None:
        self._player = player
        self._seconds = seconds
        self._unsent: list[Event] = []
        self._late: threading.Thread | None = None

    def receive(self, event: Event) -> None:
        if isinstance(event, HandStart):
            self._unsent = []
        self._unsent.append(event)
        if isinstance(event, HandEnd):
            self._catch_up_and(lambda: None)

    def act(self, turn: Turn) -> Action:
        return self._catch_up_and(lambda: self._player.act(turn))

    def _catch_up_and(self, call: Callable[[], T]) -> T:
        if self._late and self._late.is_alive():
            raise TimeoutError("still busy with an earlier turn")
        events, self._unsent = self._unsent, []
        result: Future[T] = Future()

        def work() -> None:
            try:
                for event in events:
                    self._player.receive(event)
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)

        # A daemon, unlike an executor's worker, lets the program end while a player hangs.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        thread.join(min(self._seconds, threading.TIMEOUT_MAX))
        if not result.done():
            self._late = thread
            raise TimeoutError(f"no answer within {self._seconds:g} s")
        return result.result()
