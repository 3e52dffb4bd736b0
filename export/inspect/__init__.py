"""`export inspect`: what a checkpoint, an ONNX file, a TFLite file or a compiled folder holds."""

import json
import time
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path

from export.inspect.contents import Contents
from qship import BadInputError
from qship.errors import first_line, missing_extra
from qship.formats.compiled import Compiled
from qship.formats.hub import is_hub_model
from qship.formats.kinds import file_kind
from qship.formats.micro_folder import find_array
from qship.formats.signature import show_shape
from qship.processes.workers import Worker, WorkerError
from qship.settings.reading import ModelOptions
from qship.storage.outputs import REPORT, check_reports, write_output
from qship.terminal.console import console, note, print_table

FORMAT, VERSION = "qship-inspection", 1
_HEADER = ("layer", "op", "version", "shape", "parameters", "bytes", "multiply-adds")
_NAME_WIDTHS = 12, 40


def show_file(
    path: Path,
    options: ModelOptions,
    json_path: str | None,
    netron: bool,
    profile: bool = False,
    cpu: str | None = None,
) -> None:
    if cpu and not profile:
        raise BadInputError("--cpu says what to profile for.", "Add --profile.")
    if netron:
        try:
            import netron as viewer
        except ImportError as error:
            raise missing_extra("Netron", "netron") from error
    if json_path and json_path != "-":
        check_reports({"json": Path(json_path)}, [path])
    contents = _read(path, options)
    costs = None
    if profile:
        from export.inspect.profile import profile_of  # It brings the whole exporter.

        costs = profile_of(path, options, cpu)
    more = {"profile": asdict(costs)} if costs else {}
    report = json.dumps({"format": FORMAT, "version": VERSION, **contents.as_data(), **more}, indent=2)
    if json_path == "-":
        print(report)
    else:
        _print(contents)
        if costs:
            costs.show()
        if json_path:
            write_output(Path(json_path), report + "\n", REPORT)
    if netron:
        host, port = viewer.start(str(path), address=("127.0.0.1", 0))
        note(f"Netron shows it at http://{host}:{port}. Ctrl-C ends it.")
        try:
            while True:
                time.sleep(1)
        except KeyboardInterrupt:
            viewer.stop()


def _read(path: Path, options: ModelOptions) -> Contents:
    """Read it in a worker, since a damaged file can crash or stall the libraries that read it."""
    is_code = not is_hub_model(path) and (find_array(path) or Compiled.find(path))
    is_checkpoint = not is_code and file_kind(path) == "checkpoint"
    with Worker(quiet=not is_checkpoint) as worker:
        reader = worker.create(_describe, is_checkpoint, path, options)
        try:
            reader.created.result(None if is_checkpoint else 60)
            return reader.start("itself").result()
        except WorkerError as error:
            raise BadInputError(
                f"{path} is damaged ({first_line(error)}).", "Save or download it again."
            ) from error


def _describe(is_checkpoint: bool, path: Path, options: ModelOptions) -> Contents:
    if is_checkpoint:
        from export.inspect.checkpoint import describe
    else:
        from export.inspect.files import describe
    return describe(path, options)


def _with_short_names(rows: list[list[str]]) -> list[list[str]]:
    """Names get the room that the other columns leave. TensorFlow joins those of fused ops with `;`."""
    others = sum(max(map(len, column)) + 2 for column in list(zip(_HEADER, *rows, strict=True))[1:])
    room = min(max(console().width - others, _NAME_WIDTHS[0]), _NAME_WIDTHS[1])
    names = [row[0].partition(";")[0] if len(row[0]) > room else row[0] for row in rows]
    return [
        [name if len(name) <= room else f"...{name[3 - room :]}", *row[1:]]
        for name, row in zip(names, rows, strict=True)
    ]


def _print(contents: Contents) -> None:
    print(f"{contents.path}: {contents.kind}, {contents.bytes:,} bytes, {contents.details}")
    for role, specs in (("input", contents.inputs), ("output", contents.outputs)):
        for spec, terms in zip_longest(specs, contents.contract.get(f"{role}s", ())):
            print(f"  {role:<7}{spec}" + (f": {terms['summary']}" if terms and terms["summary"] else ""))
    if contents.dims:
        print(f"  {'sizes':<7}{', '.join(map(str, contents.dims))}")
    print()
    if contents.compiled:
        print(", ".join(f"{count:,} bytes of {what}" for what, count in contents.compiled.items()) + ".")
    else:
        _print_layers(contents)
    for each in contents.accelerators:
        print(f"{each.summary()}.")
    for remark in contents.remarks:
        print(remark)


def _print_layers(contents: Contents) -> None:
    rows = [
        [
            layer.name,
            layer.op,
            str(layer.version or ""),
            " ".join(map(show_shape, layer.shapes)),
            *(
                f"{count:,}" if count else ""
                for count in (layer.parameters, layer.bytes, layer.multiply_adds)
            ),
        ]
        for layer in contents.layers
    ]
    rows.append(["total", "", "", "", *(f"{count:,}" for count in contents.totals().values())])
    print_table(_HEADER, _with_short_names(rows), left=(0, 1, 3))
    print()
    for runtime, gap in contents.refused_by.items():
        print(f"{runtime} will refuse it: it lacks {gap}")
    if not contents.refused_by and contents.kind != "checkpoint":
        print("No runtime is known to refuse it.")
