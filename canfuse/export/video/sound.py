"""The sound of the exported frames, as one AAC track. It is cut to the sample."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from numpy.typing import NDArray

from canfuse.arrays import Floats
from canfuse.drive.video.clips import Clip
from canfuse.video.container import open_video

_SAMPLE_RATE_HZ = 48_000
_BIT_RATE_BPS = 160_000
_MAX_LAG_S = 0.04  # A larger offset between sound and video is corrected by a cut.
_PREROLL_S = 0.5  # A transform codec needs earlier packets to decode the first samples.

type _Samples = NDArray[np.float32]  # Shaped (2, samples).


@dataclass(frozen=True)
class _Cut:
    clip: Clip
    video_time_s: float
    output_time_s: float


class SoundWriter:
    """Adds an audio stream to `output`. A clip without sound contributes silence."""

    def __init__(
        self,
        output: OutputContainer,
        clips: Sequence[Clip],
        video_time_s: Floats,
        output_time_s: Floats,
    ) -> None:
        """The arguments give each output frame's clip and times, in order of `output_time_s`."""
        self._output = output
        self._stream = output.add_stream("aac", _SAMPLE_RATE_HZ, layout="stereo")
        self._stream.codec_context.bit_rate = _BIT_RATE_BPS
        self._stream.codec_context.options = {"aac_coder": "fast"}
        end_s = float(output_time_s[-1]) + clips[-1].index.period_s
        self._blocks = _read_cuts(_find_cuts(clips, video_time_s, output_time_s), end_s)
        self._sample_count = 0

    def write_until(self, time_s: float) -> None:
        """Write the sound up to at least `time_s`, so that it interleaves with the video."""
        while self._sample_count < time_s * _SAMPLE_RATE_HZ:
            if (samples := next(self._blocks, None)) is None:
                return
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", "stereo")
            frame.sample_rate, frame.time_base = _SAMPLE_RATE_HZ, Fraction(1, _SAMPLE_RATE_HZ)
            frame.pts = self._sample_count
            self._sample_count += samples.shape[1]
            self._output.mux(self._stream.encode(frame))

    def write_remainder(self) -> None:
        self.write_until(np.inf)
        self._output.mux(self._stream.encode(None))


def has_sound(clip: Clip) -> bool:
    with open_video(clip.path) as source:
        return _find_audio_stream(source) is not None


def _find_audio_stream(source: InputContainer) -> av.AudioStream | None:
    """Return the first stream that has a decoder: an iPhone's spatial audio has none."""
    return next((stream for stream in source.streams.audio if stream.codec_context), None)


def _find_cuts(clips: Sequence[Clip], video_time_s: Floats, output_time_s: Floats) -> list[_Cut]:
    cuts: list[_Cut] = []
    for clip, video_s, output_s in zip(
        clips, video_time_s.tolist(), output_time_s.tolist(), strict=True
    ):
        is_continuous = (
            cuts
            and cuts[-1].clip is clip
            and abs(video_s - cuts[-1].video_time_s - output_s + cuts[-1].output_time_s)
            <= _MAX_LAG_S
        )
        if not is_continuous:
            cuts.append(_Cut(clip, video_s, output_s))
    return cuts


def _read_cuts(cuts: Sequence[_Cut], end_s: float) -> Iterator[_Samples]:
    bounds = [round(s * _SAMPLE_RATE_HZ) for s in (*(cut.output_time_s for cut in cuts), end_s)]
    for cut, start, end in zip(cuts, bounds, bounds[1:], strict=False):
        index = cut.clip.index
        start_s = int(index.pts[0]) * index.time_base_s + cut.video_time_s
        yield from _read_samples(cut.clip, start_s, end - start)


def _read_samples(clip: Clip, start_s: float, sample_count: int) -> Iterator[_Samples]:
    """Yield exactly `sample_count` samples from the container time `start_s`, with silent gaps."""
    written_count, next_offset = 0, None
    end_marker = (start_s + sample_count / _SAMPLE_RATE_HZ, np.empty((2, 0), np.float32))
    for time_s, samples in chain(_decode_blocks(clip, start_s), [end_marker]):
        offset = round((time_s - start_s) * _SAMPLE_RATE_HZ)
        if samples.size and next_offset is not None:
            is_jitter = abs(offset - next_offset) < _MAX_LAG_S * _SAMPLE_RATE_HZ
            offset = next_offset if is_jitter else offset
        next_offset = offset + samples.shape[1]
        while (gap_count := min(min(offset, sample_count) - written_count, _SAMPLE_RATE_HZ)) > 0:
            written_count += gap_count
            yield np.zeros((2, gap_count), np.float32)
        if written_count < sample_count and next_offset > written_count:
            yield samples[:, written_count - offset : sample_count - offset]
            written_count = next_offset
        if written_count >= sample_count:
            return


def _decode_blocks(clip: Clip, start_s: float) -> Iterator[tuple[float, _Samples]]:
    """Yield stereo blocks and their container times, from shortly before `start_s`."""
    resampler = av.AudioResampler("fltp", "stereo", _SAMPLE_RATE_HZ)
    # A truncated file yields the sound that it holds.
    with open_video(clip.path) as source, suppress(av.FFmpegError):
        if not (stream := _find_audio_stream(source)):
            return
        if start_s - _PREROLL_S > (source.start_time or 0) / av.time_base:
            source.seek(int((start_s - _PREROLL_S) * av.time_base))
        packet: av.Packet[Any]
        for packet in source.demux(stream):
            with suppress(av.FFmpegError, ValueError):  # A damaged packet becomes silence.
                for frame in packet.decode():
                    for block in resampler.resample(frame):
                        if block.time is not None:
                            yield block.time, np.asarray(block.to_ndarray(), np.float32)
