"""The `qship` command, which hands each of its commands to the package that has it."""

import importlib
import sys

from qship import __version__
from qship.names import drop_current_folder

PACKAGES = {
    "export": "export",
    "verify": "verify",
    "build": "export.project",
    "check": "export.project",
    "train": "train",
    "web": "web_demo",
}
USAGE = """\
usage: {prog} {{export,verify,build,check,train,web}} ...

  export   turn a model into checked TFLite, ONNX, C or WebAssembly
  verify   check exported files against their model, on the runtimes that you name
  build    export all the models that qship.toml lists
  check    verify them all, and hold them to their budgets
  train    train, rate and play Connect 4 networks
  web      build or serve the browser demo

`{prog} COMMAND --help` lists a command's options."""


def main(prog: str = "qship") -> int:
    command, usage = sys.argv[1] if len(sys.argv) > 1 else "", USAGE.format(prog=prog)
    if command in PACKAGES:
        drop_current_folder()
        cli = importlib.import_module(f"{PACKAGES[command]}.cli")
        return cli.main(sys.argv[2:], f"{prog} {command}")
    if command in ("-h", "--help", "--version"):
        print(f"qship {__version__}" if command == "--version" else usage)
        return 0
    print(f"error: there is no command {command!r}.\n{usage}" if command else usage, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main("python -m qship"))
