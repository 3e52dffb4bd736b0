"""The demo's download sizes, its wait for the first reply and the strength of Search, in headless Chromium.

python -m benchmarks.web_demo_speed [MODEL] [--positions N]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.web_demo_openings import DISCS
from benchmarks.web_demo_visit import SLOW_4G, first_visit, hosting
from model.scored_positions import POSITIONS_PATH
from qship.runtimes.browser.chromium import shared_browser
from qship.terminal.command import natural_int
from qship.terminal.console import note, print_table
from web_demo.cli import main as web_demo

SITES = (("compiled", "fp32"), ("compiled", "int8-weights"), ("litert", "fp32"))
# It asks a worker of its own, as the page does, and times each answer.
CHOOSE_MOVES = """async ([games, level]) => {
    const worker = new Worker("worker.js", { type: "module" });
    const ask = (action, request) => new Promise((resolve, reject) => {
        worker.onmessage = ({ data }) => data.id && (data.error ? reject(data.error) : resolve(data.result));
        worker.postMessage({ id: 1, action, request });
    });
    await ask("load", {});
    const answers = [];
    for (const game of games) {
        const start = performance.now();
        const column = await ask("move", { moves: [...game].map((digit) => digit - 1), level });
        answers.push([column, performance.now() - start]);
    }
    worker.terminate();
    return answers;
}"""


def visits(sites: list[Path]) -> Iterator[tuple[str, ...]]:
    for (engine, precision), site in zip(SITES, sites, strict=True):
        # This visit also fills the server's cache of compressed files.
        sent = first_visit(shared_browser(), site).sent
        seconds = min(first_visit(shared_browser(), site, SLOW_4G).seconds for _ in range(3))
        yield engine, precision, f"{sent:,}", f"{seconds:.2f} s"


def levels(site: Path, count: int) -> Iterator[tuple[str, ...]]:
    """On positions spread evenly over the file."""
    lines = POSITIONS_PATH.read_text().splitlines()[1:]
    rows = [lines[index * len(lines) // count].split(",") for index in range(count)]
    scores = np.array([[float(cell or "nan") for cell in row[1:]] for row in rows])
    beyond = np.array([len(row[0]) >= DISCS for row in rows])
    with hosting(site) as server:
        page = shared_browser().new_page()
        page.goto(server.url)
        for level in ("easy", "network", "search"):
            note(f"Asking the level {level} about {count} positions")
            columns, times = np.array(page.evaluate(CHOOSE_MOVES, [[row[0] for row in rows], level])).T
            got = scores[np.arange(count), columns.astype(int)]
            sound = np.sign(got) == np.sign(np.nanmax(scores, axis=1))
            spent = (f"{value:.1f} ms" for value in (np.median(times), times.mean(), times.max()))
            shares = (f"{x.sum()} of {x.size} ({x.mean():.1%})" for x in (sound, sound[beyond]))
            yield level, *shares, *spent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="pretrained")
    parser.add_argument("--positions", type=natural_int, default=500, help="at up to a second each")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sites = [Path(folder, "-".join(site)) for site in SITES]
        for (engine, precision), site in zip(SITES, sites, strict=True):
            flags = ["--engine", engine, "--precision", precision, "-o", str(site)]
            if status := web_demo(["build", args.model, *flags], "qship web"):
                return status
        print_table(["Engine", "Precision", "Bytes sent", "First reply on slow 4G"], list(visits(sites)))
        if args.positions:
            print_table(
                ["Level", "Sound", "Beyond the table of openings", "Median", "Mean", "Longest"],
                list(levels(sites[0], args.positions)),
            )
    print(f"Chromium {shared_browser().version}")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
