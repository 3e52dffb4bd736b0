"""`qship export|verify|train|web ...` runs the matching `python -m` command."""

import importlib
import sys

from qship import __version__
from qship.names import drop_current_folder

PACKAGES = {"export": "export", "verify": "verify", "train": "train", "web": "web_demo"}
USAGE = """\
usage: qship {export,verify,train,web} ...

  export   turn a checkpoint into a checked TFLite, ONNX or C file
  verify   check exported files against their model on every runtime
  train    train, rate and play Connect 4 networks
  web      build or serve the browser demo

`qship COMMAND --help` lists a command's options."""


def main() -> int:
    command = sys.argv[1] if len(sys.argv) > 1 else ""
    if command in PACKAGES:
        drop_current_folder()
        cli = importlib.import_module(f"{PACKAGES[command]}.cli")
        return cli.main(sys.argv[2:], f"qship {command}")
    if command in ("-h", "--help", "--version"):
        print(f"qship {__version__}" if command == "--version" else USAGE)
        return 0
    print(f"error: there is no command {command!r}.\n{USAGE}" if command else USAGE, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
