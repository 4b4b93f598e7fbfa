"""Finds the pictures among the good ones that should not be learned: near copies, other things and flawed parts."""

from collections import deque
from math import ceil

import numpy as np
from PIL import Image, ImageFilter

from edge_secl.features.cache import Rows
from edge_secl.kinds.defect import mixture, novelty
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.pass_mark import QUARTILE_GAP

SPOTS = (64, 64)  # to find near copies, pictures are shrunk to this size. Each pixel is then a spot
SAME_SPOT = 8  # noise, flicker and compression may change a spot by this many levels
# Near copies also differ by less than this share of the picture's fine detail. That tells two pieces of a faint texture
# apart.
SAME_DETAIL = 0.5
COMPARED = 128  # each picture is compared with at most so many others
COMPANY = 0.15  # a picture shows something else if less than this share of the others is like it
# "Like it" means within this many times the squared distance that is usual for that share.
FAR = 4
FENCE = 3.0  # a suspect lies this many standard deviations above the median, on a log scale
LEAST_SPREAD = 0.05  # the least standard deviation that is assumed, since a few parts may be alike by chance
MOST_SUSPECTS = 0.2  # at most this share of the pictures is left out


def originals(pixels: Rows, images: np.ndarray) -> np.ndarray:
    """For each image, the earlier one of which it is a near copy, or else itself."""
    found, recent = images.copy(), deque[tuple[int, np.ndarray, np.ndarray]](maxlen=COMPARED)
    for place, image in enumerate(images):
        small = Image.fromarray(pixels.read(images[place : place + 1])["image"][0]).resize(SPOTS, Image.Resampling.BOX)
        spots = np.asarray(small, np.float32)
        detail = np.square(spots - np.asarray(small.filter(ImageFilter.BoxBlur(1)))).mean()
        spots *= 1 / max(float(spots.mean()), 1)  # so that flicker does not count
        rough, level = spots.reshape(8, 8, 8, 8, 3).mean((1, 3)), max(float(np.asarray(small).mean()), 1)
        for other, its_rough, its_spots in reversed(recent):
            if level * abs(rough - its_rough).max() <= SAME_SPOT:
                difference = level * (spots - its_spots)
                if abs(difference).max() <= SAME_SPOT and np.square(difference).mean() <= SAME_DETAIL**2 * detail:
                    found[place] = other
                    break
        else:
            recent.append((image, rough, spots))
    return found


def strangers(cached: CachedImages, images: np.ndarray) -> np.ndarray:
    """The images that show something else.

    They go before cross-validation, in which two of them would hide each other.
    """
    others = np.concatenate(list(cached.pooled(images[:: 1 + len(images) // COMPARED])))
    company = min(ceil(COMPANY * len(others)), len(others) - 1)
    gaps = np.concatenate([np.sort(mixture.squared_distances(x, others))[:, company] for x in cached.pooled(images)])
    return images[gaps > max(FAR * np.median(gaps), novelty.FLAW_ENERGY * np.square(others).sum(1).mean())]


def suspects(distances: np.ndarray, mark: float, most: int) -> np.ndarray:
    """The indices of up to `most` of `distances` that lie above the pass mark, and far above the rest."""
    low, median, high = np.log(np.quantile(distances, [0.25, 0.5, 0.75]).clip(1e-6))
    worst = np.argsort(-distances)[:most]
    spread = max((high - low) / QUARTILE_GAP, LEAST_SPREAD)
    return worst[distances[worst] > max(mark, np.exp(median + FENCE * spread))]
