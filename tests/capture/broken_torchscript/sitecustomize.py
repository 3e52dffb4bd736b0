"""With this folder on PYTHONPATH, TorchScript's exporter fails in every process, as it will once removed."""

import sys
from importlib.machinery import PathFinder


def without_torchscript(export):
    def export_with_dynamo_only(*args, dynamo=True, **options):
        if not dynamo:
            raise RuntimeError("the TorchScript exporter has been removed")
        return export(*args, **options)

    return export_with_dynamo_only


class Breaker:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "torch.onnx":
            return None
        spec = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module

        def run_and_break(module):
            run(module)
            module.export = without_torchscript(module.export)

        spec.loader.exec_module = run_and_break
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, Breaker)
