"""Judging detections, which are paired before they are compared. One that is added or swapped moves all the
rows after it, and near a threshold or a tie the last bit of a float decides that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qship.arrays import Array
from qship.formats.detections import Detections
from qship.formats.signature import Signature
from qship.grounds import Ruling
from qship.results import Decisions
from qship.settings.judging import Limits
from verify.decisions import Tally
from verify.tolerance import TOLERANCES

# How far the reference is shaken, as a share of each value. It must cross any edge that rounding can.
SHAKEN = {"fp32": 3e-6, "fp16": 1e-3}
SHAKES = 8
MARGIN = 3  # The file may differ in this many times as many rows as a shaken reference does.
SAME = 1e-3  # In fp32, rows within this share of each column's size are a pair, whose values are then judged.
# A rounded pair may be off by the first share of the precision's `variation`, and all of them by the second.
NEAR, MEAN = 0.6, 0.25
LEAST_ON_GUESSES = 0.85
_PLAINLY_OVER = 0.1
_MOST_COLUMNS = 64  # So many of a mask's values tell it from another.
_NEAR_FLOOR = 0.1  # Of the highest score. A detection further from the threshold is never excused.

Shake = Callable[[float, int, Array], list[Array]]  # It runs those samples, with that amount and seed.


@dataclass(frozen=True)
class _Pairs:
    wanted: Array  # These are the places of the paired rows, in the reference's order.
    found: Array
    errors: Array  # For each pair and column, as a share of the column's scale.
    unpaired: int

    @property
    def swaps(self) -> int:
        return int((np.diff(self.found) < 0).sum())


@dataclass(frozen=True)
class _Columns:
    """What the reference's rows show of their columns."""

    sizes: Array
    is_label: Array
    box: int | None  # Four corners begin here.
    score: int | None

    @classmethod
    def of(cls, tables: Sequence[Array], starts: Sequence[int]) -> "_Columns":
        rows = np.concatenate(tables)
        is_label, box = (rows == np.rint(rows)).all(axis=0), None
        for start in starts:
            corners = rows[:, start : start + 4]
            if len(rows) and corners.shape[1] == 4 and (corners[:, 2:] > corners[:, :2]).mean() > 0.9:
                box, is_label[start : start + 4] = start, False
                break
        steps = np.concatenate([np.diff(x, axis=0) for x in tables])
        sizes = np.abs(rows).max(axis=0, initial=0, where=np.isfinite(rows))
        falling = np.where(is_label | (sizes > 1), -1, (steps <= 0).sum(axis=0))
        score = int(falling.argmax()) if falling.max() >= 0.75 * len(steps) else None
        return cls(sizes, is_label, box, score)


class Matching:
    """One file's detections beside the reference's, on one family of samples."""

    def __init__(self, detections: Detections, signature: Signature, precision: str, limits: Limits) -> None:
        names = [spec.name for spec in signature.outputs]
        self._axes = {names.index(name): axis + 1 for name, axis in detections.axes.items()}
        self._count, self._most = names.index(detections.count), detections.most
        self._names, self._precision, self._limits = names, precision, limits
        self.is_rounded, self._head = precision != "fp32", detections.head
        self.outputs = [*self._axes, self._count]
        self.decisions, self.classes = Decisions("detection", None), Tally("class {}")
        self.fault, self.worst = "", 0  # The sample that shows it.
        self.unpaired: list[int] = []  # For each of the latest samples, the rows that found no partner.
        self.max_errors = dict.fromkeys(self._axes, 0.0)
        # These span the family, since a batch may be one picture. They have a value for each column.
        self._errors, self._squares, self._lowest = np.zeros(1), np.zeros(1), np.full(1, np.inf)
        self._paired = 0
        self._owners: list[int] = []  # The output that each column is part of.

    def aligned(self, expected: list[Array], actual: list[Array], shake: Shake, margin: float) -> list[Array]:
        """Gives the outputs with nothing left in them to judge but the values of exact pairs."""
        for sample in range(len(expected[0])):
            self._require_padding(actual, sample)
            self._require_numbers(expected, actual, sample)
        if self.fault:
            return actual
        wanted, found = self._tables(expected), self._tables(actual)
        for sample, rows in enumerate(found):
            if self.is_rounded:
                self._require_suppressed(rows, sample)
        starts = [self._owners.index(place) for place in self._axes if self._owners.count(place) >= 4]
        columns = _Columns.of(wanted, starts)
        if self._head:
            columns = replace(columns, score=4)
        pairs = [self._pair(*each, columns, margin) for each in zip(wanted, found, strict=True)]
        self.unpaired = [each.unpaired for each in pairs]
        excused = self._on_edges(pairs, wanted, columns, shake)
        result = [want.copy() if at in self.outputs else actual[at] for at, want in enumerate(expected)]
        for sample, each in enumerate(pairs):
            if not self.is_rounded and sample not in excused and (each.unpaired or each.swaps):
                self._fail(sample, _difference(each, len(wanted[sample]), len(found[sample])))
            for place, axis in self._axes.items():
                want, got = (np.moveaxis(x[place], axis, 1)[sample] for x in (result, actual))
                errors = np.abs(np.subtract(got[each.found], want[each.wanted], dtype=np.float64))
                self.max_errors[place] = max(self.max_errors[place], float(errors.max(initial=0)))
                if not self.is_rounded:
                    want[each.wanted] = got[each.found]
        self._tally(pairs, wanted, found, columns, excused)
        return result

    def rulings(self, is_real: bool) -> Iterator[Ruling]:
        """These are for a rounded file. On real samples, the share that agrees is judged as a decision is."""
        means, limit = self._errors / max(self._paired, 1), MEAN * TOLERANCES[self._precision].variation
        if self._paired and self._limits.atol is None:
            name = self._names[self._owners[int(means.argmax())]]
            found = f"the detections' {name} are off by {means.max():.1%} of their size on average"
            yield Ruling("detections", "", found, f"{limit:.1%}", found if means.max() > limit else "")
        if not is_real:
            own, agreement = self._limits.min_agreement, self.decisions.agreement
            least = LEAST_ON_GUESSES if own is None else own
            is_low = self.decisions.changed > MARGIN and agreement < least
            problem = f"only {agreement:.1%} of the detections are the same" if is_low else ""
            allowed = f"at least {least:.1%} agree, or at most {MARGIN} change"
            yield Ruling("decisions", "", str(self.decisions), allowed, problem)

    def _fail(self, sample: int, fault: str) -> None:
        if not self.fault:
            self.fault, self.worst = fault, sample

    def _require_padding(self, outputs: list[Array], sample: int) -> None:
        count = outputs[self._count][sample].item()
        if count not in range(self._most + 1):
            self._fail(sample, f"the file counts {count:,} detections, and has room for {self._most:,}")
            return
        for place, axis in self._axes.items():
            if np.moveaxis(outputs[place], axis, 1)[sample, int(count) :].any():
                self._fail(sample, f"the file's {self._names[place]} has rows beyond its count of {count:,}")

    def _require_numbers(self, expected: list[Array], actual: list[Array], sample: int) -> None:
        """A row with NaN finds no partner, and would pass for one of the few that rounding may lose."""
        for place in self._axes:
            if np.isfinite(expected[place][sample]).all() and not np.isfinite(actual[place][sample]).all():
                self._fail(sample, f"the file's {self._names[place]} holds NaN or infinity")

    @np.errstate(all="ignore")
    def _require_suppressed(self, rows: Array, sample: int) -> None:
        """NMS runs in float at every precision, so its own results must keep to its thresholds."""
        if not (head := self._head) or not len(rows):
            return
        low, high = np.minimum(rows[:, :2], rows[:, 2:4]), np.maximum(rows[:, :2], rows[:, 2:4])
        shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(2)
        areas, are_rivals = (high - low).prod(1), np.triu(rows[:, 5, None] == rows[:, 5], 1)
        overlaps = np.nan_to_num(shared / (areas[:, None] + areas - shared))[are_rivals]
        # Moving the classes apart rounds a box that is tiny beside the largest, so only plain cases count.
        is_large = (high - low).min() > 1e-3 * np.abs(rows[:, :4]).max()
        if is_large and overlaps.max(initial=0) > head.iou_threshold + _PLAINLY_OVER:
            self._fail(sample, f"the file keeps two boxes of one class that overlap by {overlaps.max():.2f}")
        if rows[:, 4].min() < 0.999 * head.score_threshold:
            self._fail(sample, f"the file keeps a score of {rows[:, 4].min():.3g}, under the threshold")

    def _tables(self, outputs: list[Array]) -> list[Array]:
        """Gives each sample's detections as rows, with the values of all the outputs side by side."""
        parts, self._owners = [], []
        for place, axis in self._axes.items():
            part = np.moveaxis(outputs[place], axis, 1).reshape(len(outputs[place]), self._most, -1)
            parts.append(part[..., :: -(-part.shape[2] // _MOST_COLUMNS)].astype(np.float64))
            self._owners += [place] * parts[-1].shape[2]
        counts = outputs[self._count].ravel().astype(int)
        return [rows[:count] for rows, count in zip(np.concatenate(parts, 2), counts, strict=True)]

    @np.errstate(all="ignore")
    def _pair(self, want: Array, got: Array, columns: _Columns, margin: float = 1.0) -> _Pairs:
        """The nearest rows pair first. Among equals, those in the same place do."""
        scales, reach = np.broadcast_to(columns.sizes, want.shape).copy(), SAME
        if self.is_rounded:
            reach = NEAR * TOLERANCES[self._precision].variation
            if (box := columns.box) is not None:  # A small box must be as close to itself as a large one.
                sides = np.tile(want[:, box + 2 : box + 4] - want[:, box : box + 2], 2)
                scales[:, box : box + 4] = np.maximum(sides, 0.01 * columns.sizes[box : box + 4])
        scales += ((self._limits.atol or 0) + (self._limits.rtol or 0) * np.abs(want)) / reach
        scales[:, columns.is_label] = 0.5 / reach
        gaps = np.where(want[:, None] == got, 0, np.abs(want[:, None] - got))
        errors = np.nan_to_num(gaps / np.maximum(scales[:, None], 1e-30), nan=np.inf)
        errors[..., ~columns.is_label] *= margin
        distances = np.zeros(errors.shape[:2])
        for place in self._axes:
            own = errors[..., np.equal(self._owners, place)]
            distances = np.maximum(distances, own.max(axis=2) if own.shape[2] <= 8 else own.mean(axis=2))
        rows, others = np.nonzero(distances <= reach)
        moved = (rows != others) * (0 if self.is_rounded else reach)
        partners: dict[int, int] = {}
        taken = set()
        for at in np.lexsort((abs(rows - others), distances[rows, others] + moved)):
            if rows[at] not in partners and others[at] not in taken:
                partners[rows[at]] = others[at]
                taken.add(others[at])
        wanted = np.array(sorted(partners), int)
        found = np.array([partners[row] for row in wanted], int)
        return _Pairs(wanted, found, errors[wanted, found], len(want) + len(got) - 2 * len(wanted))

    def _on_edges(
        self, pairs: list[_Pairs], wanted: list[Array], columns: _Columns, shake: Shake
    ) -> set[int]:
        """Finds the samples on which the reference, shaken a little, differs from itself as the file does."""
        if self._precision not in SHAKEN or self.fault:
            return set()
        doubts = [at for at, x in enumerate(pairs) if x.unpaired or (x.swaps and not self.is_rounded)]
        doubts.sort(key=lambda at: -pairs[at].unpaired)
        excused = self._excused(doubts[:1], pairs, wanted, columns, shake)
        if excused or self.is_rounded:  # In fp32, one that is the file's fault settles it.
            excused |= self._excused(doubts[1:], pairs, wanted, columns, shake)
        else:
            excused.update(doubts[1:])
        return excused

    def _excused(
        self, samples: list[int], pairs: list[_Pairs], wanted: list[Array], columns: _Columns, shake: Shake
    ) -> set[int]:
        is_exact, amount = not self.is_rounded, SHAKEN[self._precision]
        doubts, excused = dict.fromkeys(samples, (0, 0)), set()
        for number in range(SHAKES):
            if not doubts:
                break
            # In opposite pairs, so that one of each two crosses an edge that is near.
            tables = self._tables(shake(amount * (-1) ** number, number // 2, np.array(list(doubts))))
            for (sample, (unpaired, swaps)), table in zip(list(doubts.items()), tables, strict=True):
                own, file = self._pair(wanted[sample], table, columns), pairs[sample]
                doubts[sample] = unpaired, swaps = max(unpaired, own.unpaired), max(swaps, own.swaps)
                if file.unpaired <= MARGIN * unpaired and (
                    not is_exact or file.swaps <= MARGIN * (swaps + unpaired)
                ):
                    excused.add(sample)
                    del doubts[sample]
        return excused

    def _tally(
        self,
        pairs: list[_Pairs],
        wanted: list[Array],
        found: list[Array],
        columns: _Columns,
        excused: set[int],
    ) -> None:
        """A detection whose score is within the file's error of the threshold decides nothing.

        Without a head, the lowest score that has been kept so far stands for the threshold.
        """
        errors = np.concatenate([x.errors for x in pairs])
        self._errors, self._paired = self._errors + errors.sum(axis=0), self._paired + len(errors)
        self._squares = self._squares + np.square(errors).sum(axis=0)
        self._lowest = np.fmin(self._lowest, np.concatenate([*wanted, *found]).min(axis=0, initial=np.inf))
        score, label = columns.score, next(iter(np.flatnonzero(columns.is_label)), None)
        lowest = noise = 0.0
        if score is not None and self._paired:
            lowest = self._head.score_threshold if self._head else self._lowest[score]
            share = min(MARGIN * np.sqrt(self._squares[score] / self._paired), _NEAR_FLOOR)
            noise = share * columns.sizes[score]
        for sample, (each, want, got) in enumerate(zip(pairs, wanted, found, strict=True)):
            lone = [np.delete(want, each.wanted, 0), np.delete(got, each.found, 0)]
            if sample in excused:
                lone = [x[:0] for x in lone]
            elif score is not None:
                is_full = self._most in (len(want), len(got))
                floor = (
                    max(x[:, score].min() for x in (want, got) if len(x) == self._most) if is_full else lowest
                )
                lone = [x[~(x[:, score] <= floor + noise)] for x in lone]
                if (
                    _is_falling(want[:, score])
                    and len(want) > 1
                    and each.swaps > max(2, 0.75 * len(each.found))
                ):
                    self._fail(sample, "the file gives the detections in another order")
            # A box that has moved too far is missing once and added once.
            changed, decisions = max(map(len, lone)), self.decisions
            if changed and score is not None:  # What a detection is worth is its score.
                lost = np.nan_to_num(max(lone, key=len)[:, score])
                total = decisions.mean_value_lost * decisions.changed + lost.sum()
                decisions.mean_value_lost = float(total / (decisions.changed + changed))
                decisions.max_value_lost = max(decisions.max_value_lost, float(lost.max()))
            self.decisions.same += len(each.wanted)
            self.decisions.changed += changed
            self.decisions.near_ties += max(len(want), len(got)) - len(each.wanted) - changed
            if label is not None:
                both = [(int(x), 0) for x in want[each.wanted, label]]
                self.classes.both.update(both)
                for counter, rows in zip((self.classes.wanted, self.classes.found), lone, strict=True):
                    counter.update([*both, *((int(x), 0) for x in np.nan_to_num(rows[:, label]))])


def _is_falling(scores: Array) -> bool:
    return bool((np.diff(scores) <= 0).all())


def _difference(pairs: _Pairs, wanted: int, found: int) -> str:
    if not pairs.unpaired:
        return "the file gives the detections in another order"
    same = len(pairs.wanted)
    return f"the file gives {found:,} detections and the model {wanted:,}, of which {same:,} are the same"
