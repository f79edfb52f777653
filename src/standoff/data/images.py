"""A folder with a folder of images for each class."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from standoff.data.limits import MAX_IMAGE_FILES, check_bytes
from standoff.data.official import Split
from standoff.errors import StandoffError

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_SPLIT_FOLDERS = {"train": ("train", "training"), "test": ("test", "testing", "val", "validation")}


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _split_folders(root: Path) -> dict[str, Path]:
    inner = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    return {
        split: inner[name]
        for split, names in _SPLIT_FOLDERS.items()
        for name in reversed(names)
        if name in inner and any(path.is_dir() for path in _visible(inner[name]))
    }


def read_images(root: Path, split: Split) -> tuple[NDArray[np.uint8], NDArray[Any], Split | None]:
    """Images as NCHW. A class is its folder's number, or its name's place in sorted order."""
    splits = _split_folders(root)
    if splits and split not in splits:
        raise StandoffError(f"{root} has no folder {split}")
    # A class that one split lacks must not shift the numbers of the others.
    tops = splits.values() or [root]
    names = sorted({path.name for top in tops for path in _visible(top) if path.is_dir()})
    numbered = all(name.isdecimal() for name in names)
    numbers = {name: int(name) if numbered else k for k, name in enumerate(names)}
    files = [
        path
        for folder in _visible(splits.get(split, root))
        if folder.is_dir()
        for path in _visible(folder)
        if path.suffix.lower() in _SUFFIXES
    ]
    if not files:
        raise StandoffError(
            f"{root} holds neither MNIST's or CIFAR-10's files nor a folder of images per class"
        )
    if len(files) > MAX_IMAGE_FILES:
        raise StandoffError(f"{root} has more than the limit of {MAX_IMAGE_FILES:,} images")
    first = _read_image(files[0])
    check_bytes(root, len(files) * first[0].size * 3)
    images = []
    for path in files:
        images.append(_read_image(path))
        if images[-1].shape[1:] != first.shape[1:]:
            raise StandoffError(f"{path} and {files[0]} differ in size: resize the images alike")
    shape = (max(len(image) for image in images), *first.shape[1:])
    x = np.stack([np.broadcast_to(image, shape) for image in images])
    return x, np.array([numbers[path.parent.name] for path in files]), split if splits else None


def _read_image(path: Path) -> NDArray[np.uint8]:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise StandoffError(f"{path} has more than 8 bits a channel: save it in an .npz")
            grey = image.mode in ("1", "L", "LA")
            pixels = np.asarray(image.convert("L" if grey else "RGB"), np.uint8)
            return np.atleast_3d(pixels).transpose(2, 0, 1)
    except (OSError, Image.DecompressionBombError) as error:
        raise StandoffError(f"cannot read the image {path}: {error}") from None
