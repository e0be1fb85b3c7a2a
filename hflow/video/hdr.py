"""HDR and BT.2020 pictures as ordinary BT.709 ones, which is what models are trained on.

Light is scaled so that the reference white of ITU-R BT.2408 is 1. Up to `KNEE` it is kept, and
brighter light is eased into the range that is left. Tables and single operations on float32 do the
work, so that every processor gives the same pixels.
"""

from collections.abc import Sequence
from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from hflow.video.pyav import IS_OLD, require_current_pyav

BT2020, PQ, HLG = 9, 16, 18  # primaries and transfers are numbered as in ITU-T H.273
TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
BITS = 12
HLG_WHITE, PQ_WHITE_NITS = 0.75, 203
KNEE = 0.7
STEPS, BRIGHTEST = 2048, 64
"""The table of output codes has so many steps for each unit of the light's square root."""
ROWS_AT_ONCE = 32


def needs_mapping(of: av.VideoFrame | av.VideoCodecContext) -> bool:
    if IS_OLD:  # its frames state only their matrix, which is that of BT.2020 in HDR too
        if of.colorspace == BT2020:
            require_current_pyav("Reading HDR video")
        return False
    return of.color_trc in (PQ, HLG) or of.color_primaries == BT2020


def to_sdr(rgb: Sequence[NDArray[np.uint16]], primaries: int, transfer: int) -> NDArray[np.uint8]:
    """From planes of red, green and blue, of `BITS` each, to height x width x 3."""
    sdr = np.empty((*rgb[0].shape, 3), np.uint8)
    lights, codes = _lights(transfer), _codes(transfer)
    is_wide = primaries in (BT2020, 2)  # HDR that does not state its primaries has these
    for top in range(0, len(sdr), ROWS_AT_ONCE):
        band = slice(top, top + ROWS_AT_ONCE)
        red, green, blue = (lights.take(plane[band], mode="clip") for plane in rgb)
        for channel, shares in enumerate(TO_BT709 if is_wide else np.eye(3, dtype=np.float32)):
            light = np.maximum(shares[0] * red + shares[1] * green + shares[2] * blue, 0)
            steps = (np.sqrt(light) * STEPS).astype(np.intp)
            sdr[band, :, channel] = codes.take(steps, mode="clip")
    return sdr


@cache
def _lights(transfer: int) -> NDArray[np.float32]:
    """For each code of the source, by the formulas of ITU-R BT.2100."""
    signal = np.linspace(0, 1, 1 << BITS)
    if transfer == HLG:
        light = _hlg_light(signal) / _hlg_light(np.array(HLG_WHITE))
    elif transfer == PQ:
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        light = 10_000 * ratio ** (8192 / 1305) / PQ_WHITE_NITS
    else:
        light = signal ** _gamma(transfer)
    return light.astype(np.float32)


def _hlg_light(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, logarithmic)


@cache
def _codes(transfer: int) -> NDArray[np.uint8]:
    light = ((np.arange(STEPS * BRIGHTEST**0.5) + 0.5) / STEPS) ** 2
    if transfer in (PQ, HLG):
        over = np.maximum(light - KNEE, 0)
        light = np.minimum(light, KNEE) + (1 - KNEE) * over / (over + 1 - KNEE)
    codes: NDArray[np.uint8] = np.rint(255 * light.clip(0, 1) ** (1 / _gamma(transfer))).astype("B")
    return codes


def _gamma(transfer: int) -> float:
    """HLG holds the scene's light, which a camera codes by its root. The rest hold a display's."""
    return 2 if transfer == HLG else 2.4
