"""Export public models with one command each, judge them against their sources, and time them."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from benchmarks.zoo import objects, ocr, people, search, speech
from benchmarks.zoo.latency import measure
from benchmarks.zoo.page import Row, page
from benchmarks.zoo.trial import Result, try_out

ROOT = Path(__file__).parents[2]
MODELS = {model.name: model for task in (speech, search, ocr, objects, people) for model in task.MODELS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; only all of them write the page")
    parser.add_argument("--latency-only", action="store_true", help="time the files of an earlier run again")
    args, rows, failed = parser.parse_args(), [], []
    if unknown := set(args.names) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)}; choose from {', '.join(MODELS)}")
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for name in dict.fromkeys(args.names or MODELS):
        model, folder = MODELS[name], ROOT / ".bench/zoo" / name
        try:
            if not args.latency_only:
                shutil.rmtree(folder, ignore_errors=True)
                try_out(model, folder)
            rows.append(Row(model, Result.read(folder), measure(model, folder)))
            print(rows[-1], flush=True)
        except RuntimeError as error:
            failed.append(name)
            print(f"{name} FAILED. {error}", file=sys.stderr)
    if failed:
        raise SystemExit(f"These failed, so the page stays as it was: {', '.join(failed)}")
    if not args.names:
        (ROOT / "docs/zoo.md").write_text(page(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
