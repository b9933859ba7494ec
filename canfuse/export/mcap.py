"""Signals and video as an MCAP file, in the forms that Foxglove and Rerun show."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from operator import itemgetter
from pathlib import Path

import av
import msgspec
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.writer import Writer
from mcap_protobuf.schema import register_schema

from canfuse.drive.video.clips import Timeline
from canfuse.export.tables import ExportSelection, decode_state_names, iter_tables
from canfuse.logs.containers.mcap import EXPORT_SCHEMA
from canfuse.progress import Progress

_McapMessage = tuple[float, int, bytes]  # (time_s, channel id, payload)


def write_mcap(
    selection: ExportSelection, frames: Timeline, shift_s: float, path: Path, progress: Progress
) -> int:
    """Write the file with `shift_s` added to log time, and return the message count."""
    count = 0
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start(library="canfuse")
        sources = []
        if names := [*selection.names, *selection.extra]:
            fields = {
                name: {
                    "type": "string" if selection.get_state_names(name) else "number",
                    "description": selection.get_unit(name),
                    **({"$comment": "estimated"} if selection.is_estimated(name) else {}),
                }
                for name in names
            }
            schema = msgspec.json.encode({"type": "object", "properties": fields})
            schema_id = writer.register_schema(EXPORT_SCHEMA, "jsonschema", schema)
            channel = writer.register_channel("/signals", "json", schema_id)
            sources.append(_generate_signal_messages(selection, channel, shift_s, progress))
        if len(frames):
            schema_id = register_schema(writer, CompressedVideo)
            channel = writer.register_channel("/camera/front", "protobuf", schema_id)
            sources.append(_generate_video_messages(frames, channel, shift_s, progress))
        for time_s, channel, content in heapq.merge(*sources, key=itemgetter(0)):
            writer.add_message(channel, _to_nanoseconds(time_s), content, _to_nanoseconds(time_s))
            count += 1
        writer.finish()  # type: ignore[no-untyped-call]
    return count


def _to_nanoseconds(time_s: float) -> int:
    return 1000 * round(time_s * 1e6)


def _generate_signal_messages(
    selection: ExportSelection, channel: int, shift_s: float, progress: Progress
) -> Iterator[_McapMessage]:
    for table in decode_state_names(
        iter_tables(selection, progress), selection, for_spreadsheet=False
    ):
        for row in table.iter_rows(named=True):
            time_s = row.pop("time_s") + shift_s
            if values := {name: value for name, value in row.items() if value is not None}:
                progress.add_progress(0)
                yield time_s, channel, msgspec.json.encode(values)


def _generate_video_messages(
    frames: Timeline, channel: int, shift_s: float, progress: Progress
) -> Iterator[_McapMessage]:
    """Re-encode as viewers require: H.264 with no B-frames, and SPS and PPS on each keyframe."""
    index = frames.clips[frames.clip_index[0]].index
    encoder = av.CodecContext.create("libx264", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height = (
        max(size - size % 2, 2) for size in (index.width, index.height)
    )
    encoder.pix_fmt, encoder.max_b_frames = "yuv420p", 0
    encoder.framerate = Fraction(frames.rate_hz).limit_denominator(1000)
    encoder.time_base, encoder.gop_size = 1 / encoder.framerate, max(round(frames.rate_hz), 1)
    encoder.options = {"preset": "veryfast", "crf": "21", "tune": "zerolatency"}

    def encode_frame(frame: av.VideoFrame | None) -> Iterator[_McapMessage]:
        for packet in encoder.encode(frame):
            time_s = float(frames.time_s[packet.pts]) + shift_s
            message = CompressedVideo(frame_id="front", data=bytes(packet), format="h264")
            message.timestamp.FromNanoseconds(_to_nanoseconds(time_s))
            yield time_s, channel, message.SerializeToString()

    progress.start_stage("Encoding the video", len(frames))
    for clip, rows in frames.group_by_clip():
        with clip.open() as reader:
            for row, source_frame in zip(
                rows, reader.iter_frames(frames.frame_index[rows]), strict=True
            ):
                frame = av.VideoFrame.from_ndarray(
                    source_frame.to_rgb(encoder.width, encoder.height)
                )
                frame.pts = int(row)
                yield from encode_frame(frame)
                progress.add_progress()
    yield from encode_frame(None)
