"""One export by a peer, run in that peer's environment: TOOL ARCH CHECKPOINT SHAPE OUTPUT."""

import importlib
import json
import sys

import torch


def main(tool: str, arch: str, checkpoint: str, shape: str, output: str) -> None:
    module, _, name = arch.partition(":")
    saved = torch.load(checkpoint, map_location="cpu")
    network = getattr(importlib.import_module(module), name)(**saved.get("arch_args", {}))
    network.load_state_dict(saved.get("state_dict", saved))
    network.eval()
    example = torch.zeros(json.loads(f"[{shape}]"))
    if tool == "litert-torch":
        import litert_torch

        litert_torch.convert(network, (example,)).export(output)
    elif tool == "tinynn":
        from tinynn.converter import TFLiteConverter

        TFLiteConverter(network, example, output, nchw_transpose=False, group_conv_rewrite=True).convert()
    else:  # The first half of the onnx2tf route, by the quicker of PyTorch's exporters.
        torch.onnx.export(network, (example,), output, dynamo=False, input_names=["x"], opset_version=17)


if __name__ == "__main__":
    main(*sys.argv[1:])
