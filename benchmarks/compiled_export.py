"""How long `export c --standalone` and `export wasm` take with their gate, and how much memory."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.compiled_networks import add_network_flags, networks
from benchmarks.measuring import peak_megabytes, print_markdown, seconds
from qship.settings.declaring import as_flags
from qship.settings.reading import ModelOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            for target in (["c", "--standalone"], ["wasm"]):
                flags = ["-o", Path(scratch, target[0]), *as_flags(ModelOptions(**options))]
                command = [sys.executable, "-m", "qship", "export", *target, model, *flags]
                one, other = (os.environ | {"QSHIP_CACHE": tempfile.mkdtemp(dir=scratch)} for _ in range(2))
                peak = peak_megabytes(command, env=one)
                cold, warm = seconds(command, env=other), seconds(command, env=other)
                torch = seconds([sys.executable, "-c", "import torch"])
                times = (f"{x:.1f} ({x / torch:.1f})" for x in (cold, warm))
                rows.append([title, f"`{' '.join(target)}`", *times, f"{peak:,.0f}"])
    print_markdown(["Network", "Target", "First, s (x `import torch`)", "Again", "Peak MB"], rows)


if __name__ == "__main__":
    main()
