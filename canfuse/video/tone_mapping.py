"""Tone mapping of HDR frames (ITU-R BT.2100 HLG and PQ) to SDR (BT.709), by lookup tables.

The transfer functions are those of BT.2100, and the reference white is that of BT.2408.
"""

from functools import cache

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray

from canfuse.arrays import Floats, Image

_PEAK_NITS, _REFERENCE_WHITE_NITS = 1000.0, 203.0
_KNEE = 0.5  # Relative to the reference white. Darker values keep their luminance.
_DISPLAY_GAMMA = 2.4  # BT.1886.
_MAX_LINEAR = 2**16 - 1
# In linear light, from BT.2407.
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)


def map_to_sdr(pixels: Image, frame: av.VideoFrame) -> Image:
    """Return the SDR form of `pixels`, the full-range RGB or grey values of the HDR `frame`."""
    import cv2

    to_linear, to_sdr = _build_tables(is_hlg=frame.color_trc == ColorTrc.ARIB_STD_B67)
    if pixels.ndim == 2 or frame.color_primaries == ColorPrimaries.BT709:
        return np.asarray(cv2.LUT(pixels, to_sdr[to_linear]), np.uint8)
    linear = cv2.transform(cv2.LUT(pixels, to_linear), _BT2020_TO_BT709)
    return np.asarray(cv2.LUT(linear, to_sdr), np.uint8)


@cache
def _build_tables(*, is_hlg: bool) -> tuple[NDArray[np.uint16], Image]:
    """Return the tables from 8-bit HDR codes to tone-mapped linear light, and from that to SDR."""
    codes: Floats = np.linspace(0, 1, 256)
    luminance = (_decode_hlg_nits if is_hlg else _decode_pq_nits)(codes) / _REFERENCE_WHITE_NITS
    # Above the knee, the extended Reinhard operator maps the peak to 1.
    excess: Floats = np.maximum(luminance - _KNEE, 0) / (1 - _KNEE)
    peak_excess = (_PEAK_NITS / _REFERENCE_WHITE_NITS - _KNEE) / (1 - _KNEE)
    compressed: Floats = excess * (1 + excess / peak_excess**2) / (1 + excess)
    linear: Floats = np.minimum(luminance, _KNEE) + (1 - _KNEE) * np.minimum(compressed, 1)
    sdr_codes: Floats = np.linspace(0, 1, _MAX_LINEAR + 1) ** (1 / _DISPLAY_GAMMA)
    return np.rint(linear * _MAX_LINEAR).astype(np.uint16), np.rint(sdr_codes * 255).astype(
        np.uint8
    )


def _decode_hlg_nits(codes: Floats) -> Floats:
    """Apply the inverse OETF, then the system gamma of a 1000-nit display to each channel."""
    highlights: Floats = (np.exp((codes - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene_light: Floats = np.where(codes <= 0.5, codes**2 / 3, highlights)
    return _PEAK_NITS * scene_light**1.2


def _decode_pq_nits(codes: Floats) -> Floats:
    power: Floats = codes ** (1 / 78.84375)
    ratio: Floats = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)
