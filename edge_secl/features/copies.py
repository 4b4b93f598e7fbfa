"""Copies of an image that a task learns beside it: mirrored and shifted under `--flip`, changed under `--vary`."""

import zlib
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from edge_secl.core.variation import Variation
from edge_secl.features.cache import Rows

SHIFT = 8  # a mirrored copy is shifted by up to 1 / SHIFT of the image's side
LIGHT = 0.3  # the most by which the exposure changes, and again each colour
BLUR = 0.012  # the widest blur's standard deviation, as a share of the picture's longer side
BLACK = (0, 0, 0)
UNCHANGED = 0.25  # where several ways are given, the share of copies that are left as they are in each


@dataclass(frozen=True)
class Copies:
    """Pixels in which row `copy * images + i` is a copy of image `i`, made when it is read. Copy 0 is the image."""

    originals: Rows
    images: int
    count: int = 1
    flip: bool = False
    variation: Variation | None = None
    seamless: bool = False  # if true, a turned copy keeps its scale, and its corners get the colour of the edge
    proportions: np.ndarray | None = None  # each image's width over its height, if they differ too much for one value

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        images = self.originals.read(rows % self.images)["image"]
        return {"image": np.stack([self._copy(image, int(row)) for image, row in zip(images, rows, strict=True)])}

    def checked(self, images: np.ndarray) -> np.ndarray:
        """The rows that validate a task, the images themselves first. Under `--vary`, their copies count too."""
        return all_copies(images, self.count if self.variation else 1, self.images)

    def _copy(self, image: np.ndarray, row: int) -> np.ndarray:
        copy = row // self.images
        if not copy:
            return image
        if self.flip:
            image = _shifted(image, np.random.default_rng(row))
            image = image[:, ::-1] if copy % 2 else image
        return self._varied(image, row, self.variation) if self.variation else image

    def _varied(self, image: np.ndarray, row: int, variation: Variation) -> np.ndarray:
        """A changed copy. An image's copies divide the range of angles and blurs among them, so that a few cover it."""
        copy, original = divmod(row, self.images)
        random = np.random.default_rng([zlib.crc32(image.tobytes()), copy])
        ways = [x for x in variation.ways if len(variation.ways) == 1 or random.random() > UNCHANGED]
        if "rotate" in ways:
            angle = 2 * np.pi * (copy - random.random()) / (self.count - 1)
            own = variation.proportions[1] if self.proportions is None else self.proportions[original]
            whole = variation.whole and not self.seamless
            image = _turned(image, angle, own, self._corners(image, random, whole), whole)
        if "blur" in ways:
            share = random.random() if "rotate" in ways else (copy - random.random()) / (self.count - 1)
            proportions = np.exp(random.uniform(*np.log(variation.proportions[::2])))
            image = _blurred(image, BLUR * share, float(proportions))
        if "light" in ways:
            gains = random.uniform(1 - LIGHT, 1 + LIGHT) * random.uniform(1 - LIGHT, 1 + LIGHT, 3)
            image = (image * gains.astype(np.float32) + 0.5).clip(0, 255).astype(np.uint8)
        return image

    def _corners(self, image: np.ndarray, random: "np.random.Generator", whole: bool) -> tuple[int, ...] | None:
        """The colour of a turned copy's corners, or None to mirror the picture there.

        Mixing both teaches the task to ignore them.
        """
        edge = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), 0)
        plain = tuple(edge.astype(int).tolist())
        return plain if self.seamless else (None, BLACK if whole else None, plain, BLACK)[random.integers(4)]


def all_copies(chosen: np.ndarray, copies: int, images: int) -> np.ndarray:
    return (np.arange(copies)[:, None] * images + chosen).ravel()


def _shifted(image: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    height, width = image.shape[:2]
    margin = min(height, width) // SHIFT
    top, left = random.integers(0, 2 * margin + 1, 2)
    padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect")
    return padded[top : top + height, left : left + width]


def _blurred(image: np.ndarray, share: float, proportions: float) -> np.ndarray:
    """Blur as the camera would have. The picture was squeezed to the image's size, so the blur is squeezed too."""
    height, width = image.shape[:2]
    radii = share * width * max(1, 1 / proportions), share * height * max(1, proportions)
    return np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(radii)))


def _turned(
    image: np.ndarray, angle: float, proportions: float, corners: tuple[int, ...] | None, whole: bool
) -> np.ndarray:
    """As if the picture had been turned before it was squeezed from its own `proportions` to the image's.

    If it is to stay `whole`, its frame grows to hold it. Otherwise what leaves the frame is cut off.
    """
    height, width = image.shape[:2]
    squeeze = proportions * height / width
    cos, sin = np.cos(angle), np.sin(angle)
    matrix, centre = np.array([[cos, -sin / squeeze], [sin * squeeze, cos]]), np.array([width, height]) / 2
    half = centre
    if whole:
        matrix = matrix * (np.abs(np.linalg.inv(matrix)) @ centre / centre)
        # An affine transform only samples, so fine lines would break up unless they are first shrunk properly.
        size = np.ceil(2 * centre / np.linalg.norm(matrix, axis=1).clip(1))
        image = np.asarray(Image.fromarray(image).resize((int(size[0]), int(size[1])), Image.Resampling.LANCZOS))
        matrix, half = matrix * (size / 2 / centre)[:, None], size / 2
    margins = np.zeros(2, int)
    if corners is None:
        margins = np.ceil(np.abs(matrix) @ centre - half).clip(0).astype(int) + 2
        image = np.pad(image, ((margins[1],) * 2, (margins[0],) * 2, (0, 0)), "reflect")
    affine = np.column_stack([matrix, half + margins - matrix @ centre]).ravel().tolist()
    turned = Image.fromarray(image).transform(
        (width, height), Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC, fillcolor=corners
    )
    return np.asarray(turned)
