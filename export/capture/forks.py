"""This finds every route through the branches that `forward` takes on its tensors' values.

Each truth that Python reads is forced both ways, unless the stated ranges rule one out or it only raises.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from export.capture.branches import (
    Inputs,
    computes_otherwise,
    has_answer,
    items_may_be_tensors,
    size_steers,
    worth_forcing,
)
from export.capture.calls import BRANCHES
from export.capture.findings import Fork, Route, routes_of
from export.capture.probes import other_values, probe_inputs
from export.capture.state import Trials
from export.capture.watching import Read, Run, values_by_site

MOST_ROUTES = 64
_MOST_RUNS = 2 * MOST_ROUTES  # Some come to the same as another.
_DEEPEST = 24  # A `while` may go on for ever.
_MOST_PROBES = 200
_WITNESSES = 4

Decided = Mapping[int, bool]  # It gives the truths that are forced, by their fingerprints.


class UncapturableError(Exception):
    """It may say why, where the frozen read that is blamed does not."""


@dataclass(frozen=True)
class _Leaf:
    example: Inputs
    decided: Decided
    run: Run

    @property
    def key(self) -> object:
        return self.run.fingerprints


@dataclass(frozen=True)
class _Split:
    read: Read
    if_true: "_Split | _Leaf"
    if_false: "_Split | _Leaf"

    @property
    def key(self) -> object:
        """Those that share it compute the same."""
        return self.read.fingerprint, self.if_true.key, self.if_false.key


_Tree = _Split | _Leaf


def explore(
    trials: Trials, example: Inputs, base: Run, samples: list[Inputs]
) -> tuple[Fork | Route, list[Run]]:
    """Return the routes, and a run along each."""
    explorer = _Explorer(trials, base, samples)
    tree = explorer.grow(example, {})
    if not tree or (explorer.has_items and not items_may_be_tensors(trials, example, base)):
        raise UncapturableError
    leaves = list(_leaves(tree))
    if len(leaves) > MOST_ROUTES:
        raise _too_many()
    if len({str([(x.shape, x.dtype) for x in leaf.run.outputs or ()]) for leaf in leaves}) > 1:
        raise UncapturableError("Its sides give different shapes or types")
    if any(leaf.run.has_other_keys for leaf in leaves):
        raise UncapturableError("Its sides return different keys")
    for leaf in leaves:
        explorer.require_no_frozen_number(leaf)
    for leaf in explorer.grown:
        explorer.require_no_state(leaf, leaves)
    forks = _as_forks(tree, [])
    explorer.find_witnesses(tree, dict(zip(map(id, leaves), routes_of(forks), strict=True)))
    return forks, [leaf.run for leaf in leaves]


def _too_many() -> UncapturableError:
    return UncapturableError(
        f"At most {MOST_ROUTES} ways through the branches can be captured, and it has more"
    )


def _truths(run: Run) -> list[Read]:
    return [read for read in run.reads if read.varies and read.name in BRANCHES]


class _Explorer:
    def __init__(self, trials: Trials, base: Run, samples: list[Inputs]) -> None:
        self._trials, self._base, self._samples, self._runs = trials, base, samples, 0
        self._constants = set(base.constants)
        self.has_items = False
        self.grown: list[_Leaf] = []  # Those that compute the same may still leave different states.

    def grow(self, example: Inputs, decided: Decided, depth: int = 0) -> _Tree | None:
        """Return None if the network raises, whichever way it goes from here."""
        if self._runs > _MOST_RUNS or depth > _DEEPEST:
            raise _too_many()
        example, run = self._run_along(example, decided)
        self._runs += not run.failure
        self._constants |= run.constants
        self.has_items |= bool(run.items)
        taken, open_reads = dict(decided), []
        for read in _truths(run):
            if read.fingerprint not in taken:
                if any(True for _ in other_values(read.value, (), read.interval)):
                    open_reads.append((read, {**taken, read.fingerprint: not read.value}))
                taken[read.fingerprint] = read.value
        tree: _Tree | None = None if run.failure else _Leaf(example, taken, run)
        if isinstance(tree, _Leaf):
            self.grown.append(tree)
        for read, otherwise in reversed(open_reads):
            other = self.grow(example, otherwise, depth + 1)
            if tree and other and tree.key != other.key:
                tree = _Split(read, tree, other) if read.value else _Split(read, other, tree)
            tree = tree or other
        return tree

    def _run_along(self, example: Inputs, decided: Decided) -> tuple[Inputs, Run]:
        """A side may fail on inputs that are not meant for it, as by an index that is out of range."""
        for inputs in itertools.chain([example], self._samples, self._probes(example)):
            run = self._trials.fresh(inputs, self._base, bounded=True, decided=decided)
            if not run.failure or run.was_stopped:
                return inputs, run
            if not issubclass(run.failure, RuntimeError | IndexError):
                break
        raise UncapturableError("One of its sides fails when it is run") if decided else UncapturableError()

    def _probes(self, example: Inputs) -> Iterator[Inputs]:
        return itertools.islice(probe_inputs(example, self._constants, self._trials.ranges), _MOST_PROBES)

    def require_no_frozen_number(self, leaf: _Leaf) -> None:
        truths = [read.fingerprint for read in _truths(leaf.run)]
        for target in worth_forcing(leaf.run.reads, 0):
            if (read := target.read).name in BRANCHES:
                continue
            for value in target.values():
                forced = {target.position: value}
                run = self._trials.fresh(leaf.example, self._base, forced, decided=leaf.decided)
                asks_otherwise = [each.fingerprint for each in _truths(run)] != truths
                if not run.failure and (
                    asks_otherwise
                    or computes_otherwise(read, run, leaf.run)
                    or size_steers(self._trials, leaf.example, target, forced, run, leaf.run, leaf.decided)
                ):
                    raise UncapturableError

    def require_no_state(self, leaf: _Leaf, leaves: list[_Leaf]) -> None:
        """What one route leaves behind, another may read."""
        for later in leaves:
            first = self._trials.fresh(leaf.example, self._base, decided=leaf.decided)
            if not self._trials.changed():
                return
            run = self._trials.call(later.example, first, later.decided)
            if not run.agrees(later.run) or any(origin.remembered for origin in run.origins):
                raise UncapturableError("One of its sides keeps state from one call to the next")

    def find_witnesses(self, tree: _Tree, routes: dict[int, Route]) -> None:
        """`routes` has a route for the id of each leaf."""
        example = next(_leaves(tree)).example
        for count, inputs in enumerate(itertools.chain(self._samples, self._probes(example))):
            if all(len(route.witnesses) == _WITNESSES for route in routes.values()):
                return
            run, node = self._trials.fresh(inputs, self._base, decided={}), tree
            values = {read.fingerprint: read.value for read in _truths(run)}
            while isinstance(node, _Split) and node.read.fingerprint in values:
                node = node.if_true if values[node.read.fingerprint] else node.if_false
            route = routes.get(id(node))
            if route and len(route.witnesses) < _WITNESSES and not run.failure and has_answer(inputs, run):
                route.witnesses.append(inputs)
                route.is_sampled |= count < len(self._samples)


def _leaves(tree: _Tree) -> Iterator[_Leaf]:
    if isinstance(tree, _Leaf):
        yield tree
    else:
        yield from _leaves(tree.if_true)
        yield from _leaves(tree.if_false)


def _as_forks(tree: _Tree, passed: list[Read]) -> Fork | Route:
    if isinstance(tree, _Split):
        return Fork(*(_as_forks(side, [*passed, tree.read]) for side in (tree.if_true, tree.if_false)))
    reads = [replace(x, value=tree.decided.get(x.fingerprint, x.value)) for x in tree.run.reads]
    sites = {read.place.site for read in _truths(tree.run)}
    truths = [read for read in reads if read.place.site in sites and read.name in BRANCHES]
    conditions = []
    for fork in passed:
        place = [read.fingerprint for read in truths].index(fork.fingerprint)
        site = truths[place].place.site
        conditions.append((site, sum(read.place.site == site for read in truths[:place])))
    shown = passed[-1].place.shown if passed else ""
    return Route(
        tree.example,
        values_by_site(reads),
        values_by_site(truths),
        conditions,
        frozenset(tree.run.items),
        shown,
    )
