"""The zoo's page of the manual."""

import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

from benchmarks.zoo.latency import Latency
from benchmarks.zoo.model import Model
from benchmarks.zoo.trial import Result
from qship.runtimes.browser import npm

_PAGE = """\
# The model zoo

`make zoo` exports these models, judges each outside the gate, and writes this page. It needs Node.js,
Chromium and espeak-ng. `ZOO="minilm selfie"` picks some; `ZOO=--latency-only` reuses the exports.

| Model | MB | Answers kept | Export, s | Call, ms | onnxruntime-web |
|---|--:|---|--:|--:|--:|
{rows}

The commands, in that order:

```sh
{commands}
```

- Answers are compared with the source's, on inputs that the gate never saw: photos from scikit-image and
  other packages, rendered text, sentences of Python's manual, and espeak-ng's speech.
- Times are from {cores} {machine} cores with torch {torch}. Calls are the quickest on one thread of
  {browser}. onnxruntime-web {peer} gets float32 ONNX, which MediaPipe's models lack.
- PP-OCR's files are RapidOCR's conversions; the others are their makers'. YOLO has random weights.
  Whisper's file is its encoder, and PyTorch decodes.
"""


class Row(NamedTuple):
    model: Model
    result: Result
    latency: Latency

    def __str__(self) -> str:
        result, (own, peer, _) = self.result, self.latency
        name = f"{self.model.name} ({result.sizes})" if result.sizes else self.model.name
        figures = f"{result.seconds:.0f} | {_rounded(own)} | {_rounded(peer) if peer else '-'}"
        return f"| {name} | {result.size / 1e6:.1f} | {result.score} | {figures} |"


def _rounded(milliseconds: float) -> str:
    return f"{milliseconds:,.0f}" if milliseconds >= 9.95 else f"{milliseconds:#.2g}"


def page(rows: Sequence[Row]) -> str:
    return _PAGE.format(
        rows="\n".join(map(str, rows)),
        commands="\n".join(row.model.command for row in rows),
        cores=os.cpu_count(),
        machine=platform.machine(),
        torch=version("torch"),
        browser=rows[0].latency.browser,
        peer=npm.ONNXRUNTIME_WEB.version,
    )
