"""A detector with YOLO's layout in fully integer files: the detections kept, and the share on an NPU.

python -m benchmarks.detector
"""

import tempfile
from pathlib import Path
from typing import Any

import qship
from benchmarks.integer_precisions import share_on_npu
from benchmarks.measuring import print_markdown
from qship.formats.model_file import ModelFile
from qship.runtimes.litert import LiteRt
from tests import detector

WAYS: dict[str, dict[str, Any]] = {
    "`int8-full`, which the gate refuses": {"verify": False},
    "`int8-full --split-outputs`": {"split_outputs": True},
    "`int8-full --io-type float32`": {"io_type": "float32"},
}


def main(folder: Path) -> None:
    network, inputs, fresh = detector.trained(), {"x": detector.pictures(256, 1)}, detector.pictures(1000, 2)
    expected, rows = network(fresh).detach().numpy(), []
    for name, settings in WAYS.items():
        path = qship.to_tflite(
            network, folder / "net.tflite", precision="int8-full", inputs=inputs, **settings
        ).path
        file = ModelFile.read(path)
        stored = LiteRt(file.content, file.signature).run(
            [file.contract.inputs[0].to_stored(fresh.numpy()[:, None])]
        )
        kept = detector.share_kept(expected, file.contract.real_outputs(stored[0])[0][:, 0])
        rows.append([name, f"{kept:.1%}", share_on_npu(path)])
    print_markdown(["`--precision`", "Detections kept", "On the NPU"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
