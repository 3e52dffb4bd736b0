"""The learning curve, as an SVG picture that needs no plotting library."""

import math

from train.run_folder import Metrics

PANELS = (
    ("Match score and mirror score", {"against_greedy": "against greedy", "mirror_score": "mirror score"}),
    ("Moves on the test positions", {"sound_moves": "sound", "best_moves": "best"}),
    ("Loss", {"loss": "loss"}),
    ("Exploration", {"epsilon": "epsilon"}),
)
COLOURS = ("#0072b2", "#d55e00")
WIDTH, HEIGHT = 440, 280
LEFT, RIGHT, TOP, BOTTOM = 56, 24, 56, 44
MOST_POINTS = 500


def curve_svg(history: list[Metrics]) -> str:
    rows = history[::-1][:: math.ceil(len(history) / MOST_POINTS)][::-1]
    panels = [
        f'<g transform="translate({index % 2 * WIDTH} {index // 2 * HEIGHT})">\n{_panel(*panel, rows)}\n</g>'
        for index, panel in enumerate(PANELS)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {2 * HEIGHT}" '
            'font-family="sans-serif" font-size="12" role="img">',
            '<title>Learning curve</title><rect width="100%" height="100%" fill="white"/>',
            *panels,
            "</svg>\n",
        ]
    )


def _panel(title: str, series: dict[str, str], rows: list[Metrics]) -> str:
    values = [row[key] for row in rows for key in series]
    steps, levels = _ticks(0, max(5, rows[-1]["step"])), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * step / steps[-1], 1)

    def y(value: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (levels[-1] - value) / (levels[-1] - levels[0]), 1)

    parts = [_text(LEFT, 24, title, 'font-size="14" font-weight="bold"')]
    for level in levels:
        parts.append(f'<path d="M{LEFT} {y(level)}H{WIDTH - RIGHT}" stroke="#ddd"/>')
        parts.append(_text(LEFT - 6, y(level) + 4, f"{level:g}", 'text-anchor="end"'))
    parts += [_text(x(step), HEIGHT - BOTTOM + 18, f"{step:,.0f}", 'text-anchor="middle"') for step in steps]
    parts.append(_text(x(steps[-1] / 2), HEIGHT - 8, "step", 'text-anchor="middle"'))
    for index, (key, label) in enumerate(series.items()):
        points, colour = [(x(row["step"]), y(row[key])) for row in rows], COLOURS[index]
        line = " ".join(f"{across},{down}" for across, down in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="3" fill="{colour}"/>')
        parts.append(_text(LEFT + 170 * index, 43, f"{label}: {rows[-1][key]:.3g}", f'fill="{colour}"'))
    return "\n".join(parts)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{text}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Return at least two round numbers that enclose the range."""
    rough = (high - low or abs(high) or 1) / 6
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(first + 1, math.ceil(high / gap)) + 1)]
