"""Camera sources: a device, a network stream, a file replayed in real time, or the simulator."""

import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.recording.clock import DeviceClockOffsetEstimator, RecordingClock
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import READ_TIMEOUT_S, EndOfSourceError, LiveSource
from canfuse.video.container import CONTAINERS, open_video

if TYPE_CHECKING:
    from canfuse.recording.interfaces.virtual import LiveSimulation

DEVICE_FORMAT = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")

_STREAM_COPY_CODECS = ("av1", "h264", "hevc", "mjpeg", "mpeg2video", "mpeg4", "vp8", "vp9")
_FORMATS_WITHOUT_TIMESTAMPS = (
    "h264",
    "hevc",
    "mjpeg",
    "mpjpeg",
)  # FFmpeg assumes 25 fps for these.
_SCHEMES = ("http", "https", "rtmp", "rtsp", "rtsps", "tcp", "udp")
_TIMEOUTS_S = (10.0, 5.0)  # The open timeout and the read timeout.
_DSHOW_BUFFER_SIZE = "64M"  # The default of 3 MB is less than one raw 1080p frame.
_WARMUP_S = 0.2
_MAX_DELAY_S = 5.0
_MODE = re.compile(r"([0-9]{2,4}x[0-9]{2,4})(?:@([0-9]{1,4}(?:\.[0-9]{1,4})?))?")


class CodecParameters:
    """A copy of a compressed stream's parameters, which remains valid after a disconnect."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._container = av.open(io.BytesIO(), "w", format="matroska")
        self.template = self._container.add_stream_from_template(stream, opaque=True)
        self.name = stream.codec_context.name
        self.extradata = stream.codec_context.extradata


@dataclass(frozen=True)
class CapturedFrame:
    """One frame: `data` in `codec` as the camera sent it, or else a raw `frame`."""

    time_s: float  # The capture time, in log time.
    connection_token: object  # Identical for all frames of one connection.
    is_keyframe: bool = True
    codec: CodecParameters | None = None
    data: bytes = b""
    frame: av.VideoFrame | None = None


def redact_camera_spec(spec: str) -> str:
    """Return a display name without a URL's user info, path or query, which may hold secrets."""
    if "://" not in spec:
        return f"camera {Path(spec).name}"
    scheme, _, address = spec.partition("://")
    host = re.split("[/?#]", address.rpartition("@")[2])[0]
    is_unambiguous = address.find("@") < len(re.split("[/?#]", address)[0])
    return f"camera {scheme}://{host if is_unambiguous else '...'}"


def make_camera_connector(
    spec: str, mode: str | None, monitor: SourceMonitor, simulation: LiveSimulation | None
) -> Callable[[], LiveSource[list[CapturedFrame]]]:
    """Return a function that opens the camera. Raise InputError now if no retry could succeed."""
    path, clock = Path(spec).expanduser(), monitor.clock
    is_device = "://" not in spec and spec != "sim" and not path.is_file()
    if mode and not (is_device and _MODE.fullmatch(mode)):
        raise InputError(
            t"{Option('camera-mode')} applies only to a camera device, and has the form "
            t"1280x720@30."
        )
    if spec == "sim":
        if simulation is None:
            raise InputError(
                "The simulated camera requires the simulated car.",
                hint=t"Add {Option('can', 'sim')}.",
            )
        camera = SimulatedCamera(simulation)  # Construction is slow, so it precedes the trip.
        return lambda: camera
    if "://" in spec:
        _validate_url(spec)
        return lambda: LiveCamera(_open_stream(spec), clock)
    if not is_device:
        open_video(path).close()
        return lambda: FileCamera(open_video(path), clock)
    if DEVICE_FORMAT == "v4l2" and not (spec.isdecimal() or spec.startswith("/dev/")):
        raise InputError(
            f"There is no camera or file {spec}.", hint=t"{Command('devices')} lists the cameras."
        )
    return lambda: LiveCamera(_verify_mode(_open_device(spec, mode), mode, monitor), clock)


def _verify_mode(
    container: InputContainer, mode: str | None, monitor: SourceMonitor
) -> InputContainer:
    """Return `container`, with a warning if the driver replaced `mode`, as V4L2 may."""
    if (match := _MODE.fullmatch(mode or "")) and container.streams.video:
        stream = container.streams.video[0]
        size = f"{stream.codec_context.width}x{stream.codec_context.height}"
        rate_hz = float(stream.average_rate or 0)
        is_rate_changed = match[2] and rate_hz and abs(rate_hz - float(match[2])) > 0.5
        if size != match[1] or is_rate_changed:
            monitor.add_warning(
                Message(
                    t"{monitor.name} uses {size}@{rate_hz:g}, not "
                    t"{Option('camera-mode', str(mode))}."
                )
            )
    return container


class _Demuxer:
    def __init__(self, container: InputContainer, clock: RecordingClock) -> None:
        self._container = container
        self._clock = clock
        if not container.streams.video or not container.streams.video[0].codec_context.width:
            container.close()
            raise InputError(
                "The camera sends no video stream.", hint="Check its address and settings."
            )
        stream = container.streams.video[0]
        is_compressed = stream.codec_context.codec.canonical_name in _STREAM_COPY_CODECS
        self._codec = CodecParameters(stream) if is_compressed else None
        self._connection_token = object()
        self._frames = self._iter_frames(stream)

    def close(self) -> None:
        self._container.close()

    def _iter_frames(
        self, stream: av.VideoStream
    ) -> Iterator[tuple[float, Callable[[float], CapturedFrame]]]:
        """Yield each frame's camera timestamp, and a function that builds it from a log time."""
        time_base_s = float(stream.time_base or 0)
        create_frame = partial(CapturedFrame, connection_token=self._connection_token)
        timestamp_s = (stream.start_time or 0) * time_base_s
        for packet in self._container.demux(stream):
            if not self._codec:
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        yield (frame.pts or 0) * time_base_s, partial(create_frame, frame=frame)
            elif packet.size:
                pts = packet.dts if packet.pts is None else packet.pts
                timestamp_s = timestamp_s if pts is None else pts * time_base_s
                is_keyframe = packet.is_keyframe or self._codec.name == "mjpeg"
                yield (
                    timestamp_s,
                    partial(
                        create_frame, is_keyframe=is_keyframe, codec=self._codec, data=bytes(packet)
                    ),
                )


class LiveCamera(_Demuxer):
    def __init__(self, container: InputContainer, clock: RecordingClock) -> None:
        super().__init__(container, clock)
        self._has_timestamps = container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS
        self._offset_estimator = DeviceClockOffsetEstimator()
        self._warmup_end_s = clock.get_time_s() + _WARMUP_S
        self._pending: list[tuple[float, Callable[[float], CapturedFrame]]] = []

    def read(self) -> list[CapturedFrame]:
        if (entry := next(self._frames, None)) is None:
            raise InputError(
                "The camera closed the connection.", hint="Check its power and its network."
            )
        now_s = self._clock.get_time_s()
        # Frames buffered while connecting arrive in a burst, so their arrival times are unusable.
        is_warmed_up = now_s >= self._warmup_end_s
        if not self._has_timestamps:
            return [entry[1](now_s)] if is_warmed_up else []
        self._offset_estimator.update(entry[0], now_s, now_s - _MAX_DELAY_S)
        self._pending.append(entry)
        if not is_warmed_up:
            return []
        pending, self._pending = self._pending, []
        return [
            create_frame(timestamp_s + self._offset_estimator.offset_s)
            for timestamp_s, create_frame in pending
        ]


class FileCamera(_Demuxer):
    def __init__(self, container: InputContainer, clock: RecordingClock) -> None:
        super().__init__(container, clock)
        self._read_next_frame()
        self._offset_s = clock.get_time_s() - (self._next[0] if self._next else 0)

    def read(self) -> list[CapturedFrame]:
        if self._next is None:
            raise EndOfSourceError
        timestamp_s, create_frame = self._next
        if not _wait_for_log_time(timestamp_s + self._offset_s, self._clock):
            return []
        self._read_next_frame()
        return [create_frame(timestamp_s + self._offset_s)]

    def _read_next_frame(self) -> None:
        try:
            self._next = next(self._frames, None)
        except av.FFmpegError:
            self._next = None  # A truncated file ends here, without a retry.


class SimulatedCamera:
    def __init__(self, simulation: LiveSimulation) -> None:
        try:
            from canfuse.simulation.rendering.renderer import Renderer
        except ImportError as error:
            raise InputError(
                "The simulated camera needs OpenCV: pip install opencv-python-headless"
            ) from error
        self._simulation = simulation
        self._renderer = Renderer(simulation.scenario, simulation.road, simulation.trip)
        self._frame_index = 0

    def read(self) -> list[CapturedFrame]:
        simulation, rate_hz = self._simulation, self._simulation.scenario.frame_rate_hz
        # A machine that cannot keep up skips frames, as a camera would.
        elapsed_s = simulation.clock.get_time_s() - simulation.start_s
        self._frame_index = max(self._frame_index, int(elapsed_s * rate_hz))
        if (trip_s := self._frame_index / rate_hz) >= simulation.scenario.seconds:
            raise EndOfSourceError
        if not _wait_for_log_time(simulation.start_s + trip_s, simulation.clock):
            return []
        self._frame_index += 1
        frame = av.VideoFrame.from_ndarray(self._renderer.render(trip_s), format="rgb24")
        return [CapturedFrame(simulation.start_s + trip_s, self, frame=frame)]

    def close(self) -> None:
        self._frame_index = sys.maxsize


def _wait_for_log_time(time_s: float, clock: RecordingClock) -> bool:
    """Sleep for at most `READ_TIMEOUT_S`, and return whether log time `time_s` was reached."""
    remaining_s = time_s - clock.get_time_s()
    time.sleep(min(max(remaining_s, 0), READ_TIMEOUT_S))
    return remaining_s <= READ_TIMEOUT_S


def _validate_url(url: str) -> None:
    with suppress(ValueError):
        scheme = urlsplit(url).scheme
        if scheme in _SCHEMES or (scheme == "srt" and _has_srt_protocol()):
            return
        if scheme == "srt":
            raise InputError(
                "This build of PyAV has no srt:// protocol. Use the camera's RTSP address, or "
                "relay the stream to a udp:// address with srt-live-transmit."
            )
    raise InputError(
        "The address is not a camera's URL.", hint=f"Use one of the schemes {', '.join(_SCHEMES)}."
    )


def _has_srt_protocol() -> bool:
    """PyAV's wheels lack libsrt. FFmpeg checks the whitelist before it opens any socket."""
    try:
        av.open("srt://", container_options={"protocol_whitelist": "none"}).close()
    except av.FFmpegError as error:
        return not isinstance(error, av.ProtocolNotFoundError)
    return True


def _open_stream(url: str) -> InputContainer:
    options = {
        # Playlists are excluded, since they would open other files or hosts.
        "format_whitelist": ",".join(
            (CONTAINERS, "rtsp", "live_flv", *_FORMATS_WITHOUT_TIMESTAMPS)
        ),
        "protocol_whitelist": ",".join((*_SCHEMES, "rtp", "srt", "tls")),
        "fpsprobesize": "0",
        "analyzeduration": "3000000",
    }
    if urlsplit(url).scheme in ("rtsp", "rtsps"):
        options["rtsp_flags"] = "prefer_tcp"
    return av.open(url, container_options=options, timeout=_TIMEOUTS_S)


def _open_device(spec: str, mode: str | None) -> InputContainer:
    match = _MODE.fullmatch(mode or "")
    options = dict(zip(("video_size", "framerate"), match.groups(), strict=True)) if match else {}
    options = {name: value for name, value in options.items() if value}
    name = {
        "v4l2": f"/dev/video{spec}" if spec.isdecimal() else spec,
        "dshow": f"video={spec}",
        "avfoundation": f"{spec}:none",
    }[DEVICE_FORMAT]
    if DEVICE_FORMAT == "avfoundation":
        return av.open(name, format=DEVICE_FORMAT, options={"framerate": "30", **options})
    if DEVICE_FORMAT == "dshow":
        # dshow reads its codec from AVFormatContext, which PyAV cannot set before opening. It takes
        # the first format with this size and rate, which is compressed if raw video is too slow.
        options["rtbufsize"] = _DSHOW_BUFFER_SIZE
        if "framerate" not in options:
            with suppress(av.FFmpegError):
                return av.open(name, format=DEVICE_FORMAT, options={"framerate": "30", **options})
        return av.open(name, format=DEVICE_FORMAT, options=options)
    # A compressed stream needs no encoding, and USB 2 is too slow for raw video at full size.
    for codec in ("h264", "mjpeg"):
        with suppress(av.FFmpegError):
            return av.open(name, format=DEVICE_FORMAT, options=options | {"input_format": codec})
    return av.open(name, format=DEVICE_FORMAT, options=options)
