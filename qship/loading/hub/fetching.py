"""A repository is fetched into Hugging Face's own cache, and is then read as any saved folder is."""

from pathlib import Path

from qship import BadInputError
from qship.errors import first_line
from qship.formats.hub import Repository, config_of
from qship.storage.folders import files_under
from qship.storage.reads import Reads, note, note_read

_DESCRIPTIONS = (".json", ".txt", ".model", ".spm", ".py")
_WEIGHT_FILES = (".safetensors", ".bin")
# Many repositories hold the same weights for several frameworks. Only one set is fetched.
_WEIGHTS = ["model.safetensors", "model-*.safetensors", "*/model.safetensors", "*/pytorch_model.bin"]
_OLDER_WEIGHTS = ["pytorch_model*.bin"]
_UNNEEDED = ["onnx/*", "openvino/*", "coreml/*", "checkpoint-*", "runs/*"]


def local_folder(model: Path) -> Path:
    if repository := Repository.named_by(model):
        return _fetched(repository)
    for file in files_under(model):
        is_part = file.suffix in (*_DESCRIPTIONS, *_WEIGHT_FILES)
        if is_part and not file.relative_to(model).parts[0].startswith("checkpoint-"):
            note_read(file)
    return model.resolve()


def _fetched(repository: Repository) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars, logging

    def fetch(patterns: list[str], revision: str | None) -> Path:
        try:
            return Path(
                snapshot_download(
                    repository.name, revision=revision, allow_patterns=patterns, ignore_patterns=_UNNEEDED
                )
            )
        except Exception as error:
            raise BadInputError(
                f"hf:{repository.name} cannot be fetched: {first_line(error).removeprefix('Got: ')}",
                "Check its name, its revision and the connection. For a gated model, run `hf auth login`.",
            ) from error

    disable_progress_bars()
    logging.set_verbosity_error()
    folder = fetch([*(f"*{suffix}" for suffix in _DESCRIPTIONS), *_WEIGHTS], repository.revision)
    commit = folder.name
    if config_of(folder) and not any(folder.glob("model*.safetensors")):
        fetch(_OLDER_WEIGHTS, commit)
    if not config_of(folder) or not any(file.suffix in _WEIGHT_FILES for file in files_under(folder)):
        raise BadInputError(
            f"hf:{repository.name} holds no PyTorch model of transformers, sentence-transformers or timm.",
            "Download its checkpoint or its ONNX file, and give that as MODEL.",
        )
    note(Reads(commits={repository.name: commit}))
    return folder
