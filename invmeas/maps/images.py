"""Image files as masses."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from invmeas.errors import InputError


def read_brightness(path: str | Path, invert: bool) -> np.ndarray:
    """Each pixel's brightness, or its darkness with `invert`, times its opacity. Rows run down."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error
    grey = np.array(image.convert("F"))
    if invert:
        grey = grey.max() - grey
    if image.has_transparency_data:
        grey *= np.asarray(image.convert("RGBA").getchannel("A"))
    return grey
