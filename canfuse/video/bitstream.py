"""Removing metadata from compressed frames, since cameras store the location there."""

from collections.abc import Callable

START_CODE = b"\0\0\1"
NAL_CODECS = ("h264", "hevc")
_SLICE_TYPES = {"h264": range(1, 6), "hevc": range(32)}
_IDR_TYPES = {"h264": (5,), "hevc": (19, 20)}
_PARAMETER_SET_TYPES = {"h264": (7, 8), "hevc": (32, 33, 34)}
_JPEG_APP0, _JPEG_ADOBE, _JPEG_START_OF_SCAN = 0xE0, 0xEE, 0xDA

# Whether to keep a metadata NAL unit or JPEG segment, from its bytes.
MetadataFilter = Callable[[bytes], bool]


def split_nal_units(annex_b: bytes) -> list[bytes]:
    """Return the NAL units of an Annex B byte stream, without start codes."""
    return [unit for chunk in annex_b.split(START_CODE) if (unit := chunk.rstrip(b"\0"))]


def is_idr(codec: str, unit: bytes) -> bool:
    return _get_nal_type(codec, unit) in _IDR_TYPES[codec]


def is_slice(codec: str, unit: bytes | memoryview) -> bool:
    return _get_nal_type(codec, unit) in _SLICE_TYPES[codec]


def is_parameter_set(codec: str, unit: bytes) -> bool:
    return _get_nal_type(codec, unit) in _PARAMETER_SET_TYPES[codec]


def strip_nal_metadata(
    codec: str, units: list[bytes], keep_metadata: MetadataFilter
) -> list[bytes]:
    """Return the slices and parameter sets, and the metadata units that `keep_metadata` accepts."""
    required_types = (*_SLICE_TYPES[codec], *_PARAMETER_SET_TYPES[codec])
    return [
        unit
        for unit in units
        if _get_nal_type(codec, unit) in required_types or keep_metadata(unit)
    ]


def strip_jpeg_metadata(jpeg: bytes, keep_metadata: MetadataFilter) -> bytes:
    """Return `jpeg` without the EXIF, comment and vendor segments that `keep_metadata` rejects."""
    segments, offset = [jpeg[:2]], 2
    while offset + 4 < len(jpeg) and jpeg[offset] == 0xFF:
        if (marker := jpeg[offset + 1]) == _JPEG_START_OF_SCAN:
            break
        end = offset + 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
        # The Adobe segment states the colour space.
        if marker <= _JPEG_APP0 or marker == _JPEG_ADOBE or keep_metadata(jpeg[offset:end]):
            segments.append(jpeg[offset:end])
        offset = end
    return b"".join((*segments, jpeg[offset:]))


def _get_nal_type(codec: str, unit: bytes | memoryview) -> int:
    return unit[0] & 0x1F if codec == "h264" else unit[0] >> 1 & 0x3F
