"""A folder of images as samples. Each is scaled until it covers the input, and its middle is cut out."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, overload

import numpy as np

from qship import BadInputError
from qship.arrays import Array, Shape
from qship.dimensions import Dimension
from qship.errors import first_line, missing_extra
from qship.formats.contract import Normalisation, channel_axis
from qship.formats.signature import TensorSpec
from qship.storage.folders import files_under
from verify.samples import Range, show_range

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
)
_UNREAD = (".heic", ".heif", ".dcm", ".exr", ".jxl")  # Skipping these could lose a whole class.
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_OWN_LOADER = "Save the images with 8 bits, or load them as training does, with --inputs FILE.py:FUNCTION."
_ORIENTATION = 0x0112  # In EXIF. Its values from 5 on swap the height and the width.
_Size = TypeVar("_Size", bound=int | Dimension | None)
_DIM = 64  # Of 256. Data of 14 bits or fewer, in a 16-bit file, stays below it.


@dataclass(frozen=True)
class _Folder:
    paths: tuple[Path, ...]

    @cached_property
    def uses_16_bits(self) -> bool:
        """One dim picture may be a night shot. If all are dim, they come from a sensor with fewer bits."""
        for path in self.paths:
            with _opened(path) as image:
                if _has_16_bits(image) and not _is_dim(_with_8_bits(image, path)):
                    return True
        return False


@dataclass(frozen=True)
class ImageSamples(Sequence[Array]):
    """Each sample has a shape that `spec` allows, and is read when it is asked for."""

    paths: tuple[Path, ...]
    spec: TensorSpec
    normalisation: Normalisation
    folder: _Folder

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> "ImageSamples": ...
    def __getitem__(self, index: int | slice) -> "Array | ImageSamples":
        if isinstance(index, slice):
            return replace(self, paths=self.paths[index])
        shape = self._shape_for(self.paths[index])
        channels, height, width = _image_sizes(shape)
        pixels = _read(self.paths[index], _MODES[channels], (width, height), self.folder)
        pixels = np.moveaxis(pixels.reshape(height, width, channels), -1, channel_axis(shape)).reshape(shape)
        is_float = self.spec.dtype.startswith("float")
        return (self.normalisation.normalised(pixels) if is_float else pixels).astype(self.spec.dtype)

    def _shape_for(self, path: Path) -> Shape:
        """Where the height or the width is a dimension, a picture keeps as much of its own as is allowed."""
        sides = _image_sizes(self.spec.shape)[1:]
        if not any(isinstance(side, Dimension) for side in sides):
            return self.spec.unit_shape
        with _opened(path) as image:
            is_turned = image.getexif().get(_ORIENTATION, 1) > 4
            own = image.size if is_turned else image.size[::-1]
        pairs = list(zip(sides, own, strict=True))
        limits = [side.largest / size for side, size in pairs if isinstance(side, Dimension)]
        scale = next((side / size for side, size in pairs if isinstance(side, int)), min(1, *limits))
        return self.spec.shape_at(
            {side.name: side.nearest(scale * size) for side, size in pairs if isinstance(side, Dimension)}
        )


def image_samples(
    folder: Path, spec: TensorSpec | None, normalisation: Normalisation, seed: int = 0
) -> ImageSamples:
    """Subfolders count too. Without a `spec`, the images give it, if they all have one size."""
    files = files_under(folder)
    if foreign := next((path for path in files if path.suffix.lower() in _UNREAD), None):
        raise BadInputError(f"{foreign} is in an image format that qship does not read.", _OWN_LOADER)
    found = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not found:
        raise BadInputError(f"{folder} holds no images.", f"Their names end in {', '.join(SUFFIXES)}.")
    spec = spec.for_one_sample if spec else _common_spec(folder, found)
    shape = spec.unit_shape
    if len(shape) not in (3, 4) or shape[0] != 1 or _image_sizes(shape)[0] not in _MODES:
        raise BadInputError(
            f"{folder} holds images, and the model takes {spec}.",
            "Images fit (1,C,H,W) with 1, 3 or 4 channels, and (1,H,W). Give other samples as FILE.npz.",
        )
    if not normalisation.fits(shape):
        raise BadInputError(
            f"The mean and deviation are for {len(normalisation.mean)} channels, and the model takes {spec}.",
            "Give --pixel-mean and --pixel-std one number each, or one for each channel.",
        )
    # Folders are often sorted by class, and only the first few hundred may be read.
    order = np.random.default_rng(seed).permutation(len(found))
    return ImageSamples(tuple(found[index] for index in order), spec, normalisation, _Folder(tuple(found)))


def raw_frames(
    specs: Sequence[TensorSpec], spans: Sequence[Range | None], normalisation: Normalisation, must_fit: bool
) -> list[int]:
    """The pictures among the inputs whose values are pixels, since normalising cannot give them."""
    (low, high), rank, raw = normalisation.range, max(len(spec.shape) for spec in specs), []
    for place, (spec, span) in enumerate(zip(specs, spans, strict=True)):
        if (
            span
            and len(spec.shape) == rank > 2
            and spec.dtype == "float32"
            and normalisation.fits(spec.shape)
        ):
            beyond = max(low - span[0], span[1] - high) / (
                high - low
            )  # Augmented pictures overshoot a little.
            if beyond > 0.1 and span[0] > -16 and 8 < span[1] < 272:
                raw.append(place)
            elif beyond > 0.5 and must_fit:
                raise BadInputError(
                    f"The samples of {spec.name} run from {show_range(span)}, which fits neither pixels "
                    f"of 0 to 255 nor {normalisation}, of {show_range((low, high))}.",
                    "Check --pixel-mean and --pixel-std, or give the raw frames.",
                )
    return raw


def _image_sizes(shape: tuple[_Size, ...]) -> tuple[_Size, ...]:
    """Give the channels, the height and the width."""
    return (shape[-1], *shape[-3:-1]) if channel_axis(shape) == -1 else shape[-3:]


def _common_spec(folder: Path, paths: list[Path]) -> TensorSpec:
    sizes, grey = set(), True
    for path in paths:
        with _opened(path) as image:
            sizes.add(image.size[::-1])
            grey &= image.mode in ("1", "L", "LA") or image.mode.startswith("I")
        if len(sizes) > 1:
            raise BadInputError(
                f"The images in {folder} differ in size, so they do not say what the model takes.",
                "Give --input-shape, such as 1,3,224,224.",
            )
    return TensorSpec("image", (1, 1 if grey else 3, *sizes.pop()), "float32")


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    try:
        from PIL import Image
    except ImportError as error:
        raise missing_extra("Pillow", "images") from error
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BadInputError(
            f"{path} cannot be read as an image ({first_line(error)}).", "Take it out of the folder."
        ) from error


def _read(path: Path, mode: str, size: tuple[int, int], folder: _Folder) -> Array:
    with _opened(path) as image:
        from PIL import Image, ImageOps

        image.draft(None, (2 * max(size),) * 2)  # A large JPEG is decoded at a fraction of its size.
        has_16_bits = _has_16_bits(image)
        picture = _with_8_bits(ImageOps.exif_transpose(image), path)
        if has_16_bits and _is_dim(picture) and not folder.uses_16_bits:
            raise BadInputError(
                f"{path} is a 16-bit image whose values fill 14 bits at most, so white is unknown.",
                _OWN_LOADER,
            )
        if picture.has_transparency_data and mode != "RGBA":
            picture = _on_white(picture.convert("RGBA"), path)
        return np.asarray(ImageOps.fit(picture.convert(mode), size, Image.Resampling.BILINEAR))


def _has_16_bits(image: "Image") -> bool:
    """Ask before it is loaded: Pillow keeps only the high byte of a colour, and then calls it RGB."""
    return image.mode.startswith("I") or any(re.search(r";16[BLN]", str(tile[3])) for tile in image.tile)  # type: ignore[attr-defined]


def _with_8_bits(image: "Image", path: Path) -> "Image":
    from PIL import Image

    if image.mode == "F" or (image.mode == "I" and path.suffix.lower() in (".tif", ".tiff")):
        kind = "floats" if image.mode == "F" else "signed or 32-bit integers"
        raise BadInputError(f"{path} holds {kind}, so black and white are unknown.", _OWN_LOADER)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def _is_dim(image: "Image") -> bool:
    return bool(np.asarray(image.convert("RGB")).max() < _DIM)


def _on_white(image: "Image", path: Path) -> "Image":
    """As a viewer shows it. Dropping the alpha channel would leave black ink on a black ground."""
    from PIL import Image

    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(shown).min() == 255 and np.ptp(np.asarray(image.getchannel("A"))):
        raise BadInputError(
            f"{path} is white on a transparent ground, which shows nothing on white.",
            "Save the images on the ground that the model was trained with.",
        )
    return shown
