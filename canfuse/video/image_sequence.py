"""Muxing timestamped images, such as Udacity's, into a clip without re-encoding."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av

from canfuse.progress import Progress

# The codec and end marker, by magic number.
_CODECS = {b"\xff\xd8\xff": ("mjpeg", b"\xff\xd9"), b"\x89PN": ("png", b"IEND")}
_TIMESCALE_HZ = 1_000_000
_MAX_GAP_S = 10.0
_MAX_IMAGE_BYTES = 64 << 20

ImageSequence = list[tuple[float, Path]]  # (time_s, path), sorted by time.


def split_at_gaps(times_s: dict[Path, float]) -> Iterator[ImageSequence]:
    """Yield the sequences between gaps over _MAX_GAP_S. Of simultaneous images, keep the first."""
    sequence: ImageSequence = []
    for time_s, path in sorted((time_s, path) for path, time_s in times_s.items()):
        if sequence and time_s - sequence[-1][0] > _MAX_GAP_S:
            yield sequence
            sequence = []
        if not sequence or time_s - sequence[-1][0] > 2 / _TIMESCALE_HZ:
            sequence.append((time_s, path))
    if sequence:
        yield sequence


def mux_image_sequence(
    images: ImageSequence, output_path: Path, progress: Progress
) -> ImageSequence:
    """Write `images` to a MOV file, and return those muxed. Truncated images are skipped."""
    muxed: ImageSequence = []
    stream, codec = None, ""
    options = {"video_track_timescale": str(_TIMESCALE_HZ)}
    progress.start_stage(f"Muxing images into {output_path.name}", len(images))
    with output_path.open("wb") as file, av.open(file, "w", "mov", options=options) as container:
        for time_s, path in images:
            progress.add_progress()
            data = path.read_bytes() if path.stat().st_size < _MAX_IMAGE_BYTES else b""
            image_codec, end_marker = _CODECS.get(data[:3], ("", b""))
            if (
                not image_codec
                or end_marker not in data[len(data) // 2 :]
                or codec not in ("", image_codec)
            ):
                continue
            packet = av.Packet(data)
            if stream is None:
                try:
                    decoder = av.CodecContext.create(image_codec, "r")
                    assert isinstance(decoder, av.VideoCodecContext)
                    (frame,) = decoder.decode(packet)
                except av.FFmpegError, ValueError:
                    continue
                codec = image_codec
                stream = container.add_mux_stream(codec, width=frame.width, height=frame.height)
            muxed.append((time_s, path))
            packet.pts = packet.dts = round((time_s - muxed[0][0]) * _TIMESCALE_HZ)
            packet.stream, packet.time_base = stream, Fraction(1, _TIMESCALE_HZ)
            packet.is_keyframe, packet.duration = True, _TIMESCALE_HZ // 30
            container.mux(packet)
    return muxed
