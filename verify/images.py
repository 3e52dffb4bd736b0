"""A folder of images as samples. Each is scaled until it covers the input, and its middle is cut out."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, overload

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.errors import first_line, missing_extra
from qship.formats.contract import Normalisation, channel_axis
from qship.signature import TensorSpec

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageSamples(Sequence[Array]):
    """Each sample has the shape of `spec`, and is read when it is asked for."""

    paths: tuple[Path, ...]
    spec: TensorSpec
    normalisation: Normalisation

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> "ImageSamples": ...
    def __getitem__(self, index: int | slice) -> "Array | ImageSamples":
        if isinstance(index, slice):
            return replace(self, paths=self.paths[index])
        shape = self.spec.unit_shape
        channels, height, width = _image_sizes(shape)
        pixels = _read(self.paths[index], _MODES[channels], (width, height)).reshape(height, width, channels)
        pixels = np.moveaxis(pixels, -1, channel_axis(shape)).reshape(shape)
        is_float = self.spec.dtype.startswith("float")
        return (self.normalisation.normalised(pixels) if is_float else pixels).astype(self.spec.dtype)


def image_samples(
    folder: Path, spec: TensorSpec | None, normalisation: Normalisation, seed: int = 0
) -> ImageSamples:
    """Subfolders count too. Without a `spec`, the images give it, if they all have one size."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not found:
        raise BadInputError(f"{folder} holds no images.", f"Their names end in {', '.join(SUFFIXES)}.")
    spec = spec or _common_spec(folder, found)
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
    return ImageSamples(tuple(found[index] for index in order), spec, normalisation)


def _image_sizes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Channels, height and width."""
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


def _read(path: Path, mode: str, size: tuple[int, int]) -> Array:
    with _opened(path) as image:
        from PIL import Image, ImageOps

        image.draft(None, (2 * max(size),) * 2)  # A large JPEG is decoded at a fraction of its size.
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(ImageOps.fit(upright.convert(mode), size, Image.Resampling.BILINEAR))
