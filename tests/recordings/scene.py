"""Pictures that say what they are: four known colours, and their own number in black and white."""

from functools import cache

import numpy as np

SIZE = (96, 64)
COLOURS = np.array([(205, 45, 35), (35, 175, 75), (20, 20, 20), (235, 235, 235)])
GREYS = np.repeat(COLOURS @ [[0.299], [0.587], [0.114]], 3, axis=1)
BITS = 6
TOLERANCE = 8
"""Of 255. A wrong range or matrix moves some colour by twice as much."""


@cache
def picture(number, size=SIZE):
    """From the top: the colours, the number, and noise, which gives an encoder work to do."""
    width, height = size
    across = np.arange(width)
    rgb = np.random.default_rng(number).integers(90, 166, (height, width, 3))
    rgb[: height // 2] = np.where(number >> across * BITS // width & 1, 240, 15)[:, None]
    rgb[: height // 4] = COLOURS[across * len(COLOURS) // width]
    return rgb.astype(np.uint8)


def number_in(rgb):
    return sum(int(cell.mean() > 128) << bit for bit, cell in enumerate(_cells(rgb, 3 / 8, BITS)))


def colour_error(rgb, colours=COLOURS):
    return np.abs(_cells(rgb, 1 / 8, len(colours)) - colours).max()


def depth_map(number, size=(31, 17)):
    """Millimetres over the whole 16-bit range, with holes."""
    rng = np.random.default_rng(number)
    depth = rng.integers(0, 1 << 16, size[::-1], np.uint16)
    return np.where(rng.random(depth.shape) < 0.3, 0, depth)


def yuv(rgb, matrix=601, full_range=False):
    """Y, U and V planes, each of full size."""
    red_share, blue_share = {601: (0.299, 0.114), 709: (0.2126, 0.0722)}[matrix]
    luma = rgb @ np.array([red_share, 1 - red_share - blue_share, blue_share])
    u = (rgb[..., 2] - luma) / (2 - 2 * blue_share)
    v = (rgb[..., 0] - luma) / (2 - 2 * red_share)
    if not full_range:
        luma, u, v = 16 + luma * 219 / 255, u * 224 / 255, v * 224 / 255
    return [plane.round().clip(0, 255).astype(np.uint8) for plane in (luma, u + 128, v + 128)]


def _cells(rgb, down, count):
    height, width = rgb.shape[:2]
    y = int(height * down)
    middles = [int((cell + 0.5) * width / count) for cell in range(count)]
    return np.array([rgb[y - 2 : y + 2, x - 2 : x + 2].mean((0, 1)) for x in middles])
