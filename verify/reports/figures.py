"""The HTML report's figures. They are SVG, so that they need no script and follow the page's colours."""

import math
from html import escape

from qship.grounds import Picture, SliceErrors, WorstSample
from qship.results import ERROR_EDGES, OutputErrors

# In the units of a plot, which are about a pixel on a phone.
_WIDTH, _HEIGHT, _TOP, _FLOOR = 320, 140, 24, 116


def histogram(errors: OutputErrors, not_finite: int) -> str:
    """The JSON counts NaN and infinity among the errors over 1. Here they get a bar of their own."""
    counts = [*errors.histogram[:-1], errors.histogram[-1] - not_finite, not_finite]
    width, tallest = _WIDTH / len(counts), math.log1p(max(*counts, 1))
    shapes, lowest = [], round(math.log10(ERROR_EDGES[0]))
    for index, count in enumerate(counts):
        if count:
            top = _FLOOR - (_FLOOR - _TOP) * math.log1p(count) / tallest
            shapes.append(_bar(index * width, width, top, is_bad=index == len(counts) - 1))
            shapes.append(_text((index + 0.5) * width, top - 3, _short(count)))
    for index in range(1, len(ERROR_EDGES), 2):
        shapes.append(_text((index + 1) * width, _FLOOR + 14, f"1e{lowest + index}".replace("1e0", "1")))
    shapes.append(_text(_WIDTH - width / 2, _FLOOR + 14, "NaN"))
    if errors.atol:
        x = width * min(max(math.log10(errors.atol) - lowest + 1, 0.5), len(errors.histogram) - 0.5)
        shapes += [_line(x, 11, x, _FLOOR, "limit"), _text(x, 8, "atol")]
    return _figure(
        shapes,
        f"How many values of {errors.name} have an error of each size. Further left is better, and heights "
        "are logarithmic. The last bar counts NaN and infinity.",
    )


def slice_chart(slices: SliceErrors) -> str:
    width, highest = _WIDTH / len(slices.bars), min(max(*slices.bars, 1.25), 8)

    def level(ratio: float) -> float:
        return _FLOOR - (_FLOOR - _TOP / 2) * min(ratio, highest) / highest

    shapes = [_bar(index * width, width, level(x), is_bad=x > 1) for index, x in enumerate(slices.bars)]
    shapes += [_line(0, level(1), _WIDTH, level(1), "limit"), _text(0, level(1) - 4, "limit", "start")]
    shapes += _axis_ends(slices.first, slices.last)
    caption = (
        f"The error in each of {slices.count:,} slices of {slices.output}. A bar above the line is a lost "
        f"slice. The worst is {slices.worst}, at {max(slices.bars):.2g} times its limit. "
        "A colon stands for every index along its axis."
    )
    if slices.count > len(slices.bars):
        caption += " Each bar shows the worst of several neighbours."
    return _figure(shapes, caption)


def values_chart(sample: WorstSample) -> str:
    finite = [x for x in (*sample.expected, *sample.actual) if math.isfinite(x)] or [0.0]
    low, high, left = min(finite), max(finite), 52
    width = (_WIDTH - left) / len(sample.places)

    def level(value: float) -> float:
        return _FLOOR - 8 - (_FLOOR - 8 - _TOP) * (value - low) / ((high - low) or 1)

    shapes = [_text(left - 6, level(x) + 4, f"{x:.3g}", "end") for x in dict.fromkeys((low, high))]
    for index, (want, got) in enumerate(zip(sample.expected, sample.actual, strict=True)):
        x = left + (index + 0.5) * width
        if math.isfinite(want) and math.isfinite(got):
            shapes.append(_line(x, level(want), x, level(got), "gap"))
        if math.isfinite(want):
            shapes.append(f'<circle class="model" cx="{x:.1f}" cy="{level(want):.1f}" r="4.2"/>')
        if math.isfinite(got):
            shapes.append(f'<circle class="file" cx="{x:.1f}" cy="{level(got):.1f}" r="2.3"/>')
        elif got != want:  # Both sides may mask a choice with -inf.
            shapes.append(f'<path class="cross" d="M{x - 3:.1f} 5l6 6m0 -6l-6 6"/>')
    if any('"cross"' in shape for shape in shapes):
        shapes.append(_text(left - 6, 12, "NaN, inf", "end"))
    shapes += _axis_ends(sample.places[0], sample.places[-1])
    want, got = sample.expected[sample.worst], sample.actual[sample.worst]
    return _figure(
        shapes,
        f"Values of {sample.part} for that sample. Rings are the model's and dots the file's, so a dot "
        f"inside its ring is a match. At {sample.places[sample.worst]} the model gives {want:.6g} and the "
        f"file {'NaN' if math.isnan(got) else format(got, '.6g')}.",
    )


def picture(shown: Picture) -> str:
    width, height = shown.size
    caption = f"The input {shown.input}, of {width} by {height} pixels."
    if shown.is_stretched:
        caption += " Its lowest value is drawn as black, and its highest as white."
    return (
        f'<figure><img src="data:image/png;base64,{shown.png}" alt="The worst input, as a picture">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def _figure(shapes: list[str], caption: str) -> str:
    """The caption says all that the plot shows, so a screen reader skips the plot."""
    return (
        f'<figure><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" aria-hidden="true">'
        f"{_line(0, _FLOOR, _WIDTH, _FLOOR, 'axis')}{''.join(shapes)}</svg>"
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def _bar(left: float, width: float, top: float, is_bad: bool) -> str:
    return (
        f'<rect class="{"bad" if is_bad else "bar"}" x="{left + 0.08 * width:.1f}" y="{top:.1f}" '
        f'width="{0.84 * width:.1f}" height="{_FLOOR - top:.1f}"/>'
    )


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line class="{kind}" x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _axis_ends(first: str, last: str) -> list[str]:
    """Only the indices are written, since an output's name may be wider than the plot."""
    start, end = (name[name.rindex("[") :] for name in (first, last))
    return [_text(0, _FLOOR + 14, start, "start"), _text(_WIDTH, _FLOOR + 14, end, "end")]


def _short(count: int) -> str:
    """Write a count in the width of one bar."""
    for unit, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size:
            return f"{count // size}{unit}"
    return str(count)
