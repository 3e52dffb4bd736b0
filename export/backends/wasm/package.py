"""What makes the folder an npm package: package.json, and the modules that prepare a model's inputs."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from export.backends.wasm import LOADER, NOTICE
from export.backends.wasm.declarations import declarations
from qship.storage.outputs import GENERATED

# A model has these only if it takes pictures or text, so they may be left from another one of its name.
_OPTIONAL = (".image.js", ".image.d.ts", ".tokenizer.js", ".tokenizer.d.ts")
_LONGEST_NAME = 200  # npm allows 214 characters.
_TOKENIZER_TYPES = """\
/** The model's tokenizer.json, for `new Tokenizer(definition, {})` of @huggingface/tokenizers. */
declare const definition: object;
export default definition;
"""


def companions(name: str, manifest: Mapping[str, Any], tokenizer: str) -> dict[str, str]:
    """Each is a module of its own, so that only its users download it."""
    files = {".d.ts": declarations(manifest)}
    if any("image" in port for port in manifest["inputs"]):
        for suffix in (".js", ".d.ts"):
            text = LOADER.with_name(f"image{suffix}").read_text("ascii")
            text = text.replace('"./image.js"', f'"./{name}.image.js"')
            files[f".image{suffix}"] = text.replace('"./loader.js"', f'"./{name}.js"')
    if tokenizer:
        # In an object literal, a token named __proto__ would be lost.
        files[".tokenizer.js"] = f"export default JSON.parse({_as_string(tokenizer)});\n"
        files[".tokenizer.d.ts"] = _TOKENIZER_TYPES
    return {name + suffix: NOTICE + text for suffix, text in files.items()}


def _as_string(text: str) -> str:
    """Single quotes spare the backslash before each of JSON's double ones."""
    return "'" + json.dumps(text)[1:-1].replace('\\"', '"').replace("'", "\\'") + "'"


def earlier_companions(name: str, folder: Path) -> list[str]:
    return [name + suffix for suffix in _OPTIONAL if _is_generated(folder / (name + suffix))]


def package_name(name: str) -> str:
    """Without the ending, Node.js would take a model named `net` or `stream` for its own module."""
    return f"{name[:_LONGEST_NAME].replace('_', '-')}-wasm"


def package_json(name: str) -> str:
    """It has no `exports`, so every file can be imported by its name, that of a second model too."""
    fields = {
        "name": package_name(name),
        "version": "1.0.0",
        "description": "A network that qship compiled to WebAssembly",
        "type": "module",
        "main": f"{name}.js",
        "types": f"{name}.d.ts",
        "files": ["*.js", "*.d.ts", "*.wasm"],
        "sideEffects": False,
    }
    return json.dumps(fields, indent=2) + "\n"


def may_write_package_json(name: str, folder: Path, outdated: Collection[str]) -> bool:
    """Among the user's own files, a new one would change how their scripts are read.

    One that is there stays, unless no one has edited it and it names this model, or one that is gone.
    """
    path = folder / "package.json"
    if not (path.exists() or path.is_symlink()):
        return all(_is_generated(each) for each in folder.glob("[!.]*"))
    with suppress(OSError, ValueError, LookupError, TypeError):
        main = str(json.loads(text := path.read_text("utf-8"))["main"])
        is_free = main == f"{name}.js" or main in outdated or not (folder / main).exists()
        return is_free and text == package_json(main.removesuffix(".js"))
    return False


def _is_generated(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and bool(GENERATED.accepts(path))
    return False
