"""qship beside litert-torch, onnx2tf and TinyNeuralNetwork, each in an environment of its own."""

import argparse
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter

import verify
from benchmarks import networks
from benchmarks.measuring import Command, peak_megabytes, print_markdown, seconds
from model.networks import ConvNetNoMem
from model.pretrained import PRETRAINED_PATH
from qship.formats.model_file import ModelFile
from qship.terminal.console import note, silenced_output

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / ".bench"
RUNTIMES = ("litert", "litert-reference", "micro", "tensorflow", "litert-js", "tfjs-tflite")
TORCH = "torch==2.13.0"


@dataclass(frozen=True)
class Subject:
    name: str
    arch: str
    checkpoint: Path
    shape: tuple[int, ...]

    @property
    def is_built_in(self) -> bool:
        return self.arch.startswith("model.")


def subjects(original: Path | None) -> list[Subject]:
    def random_weights(network: torch.nn.Module, name: str) -> Path:
        torch.save(network.state_dict(), WORK / name)
        return WORK / name

    torch.manual_seed(0)
    return [
        Subject(
            "ConvNetNoMem",
            "model.networks:ConvNetNoMem",
            original or random_weights(ConvNetNoMem(), "original.pth"),
            (1, 6, 7),
        ),
        Subject("pretrained", "model.networks:LineQNet", PRETRAINED_PATH, (1, 6, 7)),
        Subject(
            "grouped",
            "benchmarks.networks:grouped",
            random_weights(networks.grouped(), "grouped.pth"),
            (1, 3, 32, 32),
        ),
        Subject(
            "MobileNetV2",
            "benchmarks.networks:mobilenet_v2",
            random_weights(networks.mobilenet_v2(), "mobilenet.pth"),
            (1, 3, 224, 224),
        ),
    ]


def environment(name: str, *requirements: str, python: str = sys.executable) -> Path:
    """Its Python. pip compiles what it installs, so no timing includes that."""
    folder = WORK / name
    stamp, interpreter = folder / "installed", folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not stamp.exists():
        note(f"Installing {name}")
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *requirements], check=True)
        stamp.touch()
    return interpreter


def python_3_12() -> str:
    pyenv = [str(path) for path in Path.home().glob(".pyenv/versions/3.12*/bin/python")]
    found = (
        sys.executable if sys.version_info[:2] == (3, 12) else next(iter(pyenv), shutil.which("python3.12"))
    )
    return found or sys.exit("onnx2tf 2 needs Python 3.12: put python3.12 on the path.")


def commands(tool: str, pythons: dict[str, Path], subject: Subject, output: Path) -> list[Command]:
    shape = ",".join(map(str, subject.shape))
    if tool.startswith("qship"):
        flags = [] if subject.is_built_in else ["--arch", subject.arch, "--input-shape", shape]
        return [
            [
                pythons["qship"],
                "-m",
                "export",
                "tflite",
                subject.checkpoint,
                "-o",
                output,
                *flags,
                *tool.split()[1:],
            ]
        ]
    peer = ["-m", "benchmarks.peer_export", tool, subject.arch, subject.checkpoint, shape]
    if tool != "onnx2tf":
        return [[pythons[tool], *peer, output]]
    onnx = output.with_name(output.stem.removesuffix("_float32") + ".onnx")
    # Without -kat it transposes the input in silence.
    convert = [pythons[tool].with_name("onnx2tf"), "-i", onnx, "-o", output.parent, "-n", "-kat", "x"]
    return [[pythons["qship"], *peer, onnx], convert]


def latencies(paths: list[Path], shape: tuple[int, ...]) -> list[str]:
    """Microseconds per call on one thread: the best of many short rounds, taken in turn.

    Each round loads the file again, since where its weights land in memory can cost a quarter.
    """
    x, best = np.random.default_rng(0).integers(-1, 2, shape).astype(np.float32), dict.fromkeys(paths, np.inf)
    for path in paths * 100:
        with contextlib.suppress(RuntimeError, ValueError):  # Some peers' files do not run.
            (interpreter := Interpreter(str(path), num_threads=1)).allocate_tensors()
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
            interpreter.invoke()
            began, calls = time.perf_counter(), 0
            while time.perf_counter() - began < 0.01:
                interpreter.invoke()
                calls += 1
            best[path] = min(best[path], (time.perf_counter() - began) / calls * 1e6)
    return [f"{best[path]:,.0f}" if best[path] < np.inf else "does not run" for path in paths]


def right_on(subject: Subject, paths: list[Path]) -> list[str]:
    arch, shapes = (None, []) if subject.is_built_in else (subject.arch, [subject.shape])
    boards = 64 if subject.is_built_in else 3
    report = verify.check(
        subject.checkpoint, *paths, runtimes=RUNTIMES, boards=boards, arch=arch, input_shapes=shapes
    )
    failed = [
        [r.runtime for r in report.results if r.file == str(path) and r.status != "pass"] for path in paths
    ]
    return [
        f"all but {', '.join(names)}" if 0 < len(names) < len(RUNTIMES) else "none" if names else "all six"
        for names in failed
    ]


def compare(subject: Subject, pythons: dict[str, Path], runs: int, env: dict[str, str]) -> None:
    native = ["qship --group-conv native"] if subject.name == "grouped" else []
    outputs = {
        tool: WORK / "out" / subject.name / tool.replace(" ", "") / "model_float32.tflite"
        for tool in (*native, "qship --no-verify", *pythons)
    }
    times: dict[str, list[float]] = {tool: [] for tool in ("import torch", *outputs)}
    rows, memory = [], {}
    for tool, output in list(outputs.items()):  # This run also warms the disk cache.
        shutil.rmtree(output.parent, ignore_errors=True)
        output.parent.mkdir(parents=True)
        memory[tool] = peak_megabytes(*commands(tool, pythons, subject, output), cwd=ROOT, env=env)
        if not output.exists():
            rows.append([tool, "fails", *[""] * 6])
            del outputs[tool]
    for _ in range(runs):
        times["import torch"].append(seconds([pythons["qship"], "-c", "import torch"]))
        for tool, output in outputs.items():
            times[tool].append(seconds(*commands(tool, pythons, subject, output), cwd=ROOT, env=env))
    baseline, paths = statistics.median(times["import torch"]), list(outputs.values())
    with silenced_output():
        speeds, verdicts = latencies(paths, subject.shape), right_on(subject, paths)
    for (tool, path), speed, verdict in zip(outputs.items(), speeds, verdicts, strict=True):
        took, graph = statistics.median(times[tool]), ModelFile.read(path).tflite
        assert graph
        rows.append(
            [
                tool,
                f"{took:.2f}",
                f"{took / baseline:.2f}",
                f"{memory[tool]:,.0f}",
                f"{path.stat().st_size:,}",
                str(len(graph.ops)),
                speed,
                verdict,
            ]
        )
    print(f"### {subject.name}\n\n`import torch` took {baseline:.2f} s.\n")
    print_markdown(
        ("Converter", "Seconds", "x import", "Peak MB", "File bytes", "Ops", "Latency, µs", "Right on"), rows
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--tinynn", type=Path, help="a copy of Alibaba's TinyNeuralNetwork")
    parser.add_argument("--original", type=Path, help="a ConvNetNoMem checkpoint (default: random weights)")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", help="one model's name")
    args = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    pythons = {
        "qship": environment("qship", "--constraint", str(ROOT / "constraints.txt"), "--editable", str(ROOT)),
        "litert-torch": environment("litert-torch", TORCH, "litert-torch==0.10.0"),
        "onnx2tf": environment("onnx2tf", "onnx2tf==2.6.9", python=python_3_12()),
    }
    # Bytecode may be written, so the run that is not timed compiles what pip did not.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    if args.tinynn:
        pythons["tinynn"] = environment(
            "tinynn", TORCH, "--requirement", str(args.tinynn / "requirements.txt")
        )
        env["PYTHONPATH"] = str(args.tinynn.resolve())
    sizes = [
        sum(f.stat().st_size for f in (WORK / tool).rglob("*") if f.is_file() and not f.is_symlink())
        for tool in pythons
    ]
    print_markdown(("Environment", *pythons), [["Installed MB", *(f"{size / 1e6:,.0f}" for size in sizes)]])
    for subject in subjects(args.original and args.original.resolve()):
        if args.only in (None, subject.name):
            compare(subject, pythons, args.runs, env)


if __name__ == "__main__":
    main()
