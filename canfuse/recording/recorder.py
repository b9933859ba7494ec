"""The recorder: opens the sources, runs the main loop and finalizes the drive.

Each source and each writer has its own thread, and the queues between them never block. A slow
disk, encoder or display therefore delays no bus read.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from canfuse.drive.events import Event, read_events, summarize_events
from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.recording.camera.recorder import VideoRecorder
from canfuse.recording.camera.sources import redact_camera_spec
from canfuse.recording.clock import RecordingClock, wait_until
from canfuse.recording.diagnostics import DIAGNOSTIC_LOG_FILE, DiagnosticLog, find_url_passwords
from canfuse.recording.interfaces.config import Frame
from canfuse.recording.interfaces.registry import (
    SIMULATOR,
    FrameListener,
    build_interface_configs,
    make_interface_connector,
)
from canfuse.recording.interfaces.virtual import LiveSimulation
from canfuse.recording.ipc import RecorderIpc
from canfuse.recording.live.decoder import LiveDecoder
from canfuse.recording.live.feed import FramePublisher
from canfuse.recording.log_writer import LogWriter
from canfuse.recording.output import (
    DiskSpaceMonitor,
    create_drive,
    load_vehicle,
    resolve_output_directory,
)
from canfuse.recording.settings import RecordSettings
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import SourceThread
from canfuse.recording.status import RecorderStatus

_POLL_INTERVAL_S = 0.1
_IDLE_STATUS_PERIOD_S = 0.5
_STOP_TIMEOUT_S = 2.0
_STEERING_TIMEOUT_S = 3.0
_LOW_DISK_THRESHOLD_S = 600.0
_MAX_DECODE_BATCHES = 400

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingResult:
    drive: Path
    duration_s: float
    can_frames: int
    video_frames: int
    dropped: int
    ending: str
    warnings: list[str]
    overflows: int


class Recorder:
    """The constructor validates the settings. No device is opened or drive created before `run`."""

    is_preview = False

    def __init__(
        self, settings: RecordSettings, diagnostic_log: DiagnosticLog | None = None
    ) -> None:
        settings.validate(is_preview=self.is_preview)
        self._diagnostic_log = diagnostic_log or DiagnosticLog()
        self.directory = resolve_output_directory(settings.drive)
        self._settings = settings
        self._disk = DiskSpaceMonitor(self.directory)
        self._clock = RecordingClock()
        self._log_writer = LogWriter(self._clock)
        self._ipc = RecorderIpc(self.directory)
        self._frame_publisher = FramePublisher(self._ipc)
        self._decoder = LiveDecoder(load_vehicle(settings))
        self._decode_queue: deque[list[Frame]] = deque(maxlen=_MAX_DECODE_BATCHES)
        self._is_stop_requested = False
        self._has_logged_decoder_error = False
        self._marker_count = 0
        self._first_frame_s = math.inf

        create_monitor = partial(SourceMonitor, clock=self._clock, events=self._log_writer.events)
        configs = list(build_interface_configs(settings, self._decoder.vehicle, create_monitor))
        simulation = None
        if configs and configs[0].interface == SIMULATOR:
            simulation = LiveSimulation(configs[0].channel, settings.seconds, self._clock)
        self._video = None
        if spec := settings.camera:
            self._video = VideoRecorder(
                spec,
                settings.camera_mode,
                create_monitor(redact_camera_spec(spec)),
                simulation,
                self._ipc.publish_preview,
                is_preview=self.is_preview,
            )
        self._bus_threads = [
            SourceThread(
                config.monitor,
                make_interface_connector(config, simulation),
                FrameListener(config.monitor, partial(self._on_frames, config.monitor)),
            )
            for config in configs
        ]
        self._source_threads: list[SourceThread[Any]] = [
            *self._bus_threads,
            *([self._video.source_thread] if self._video else []),
        ]

    def stop(self) -> None:
        """Request the end of the recording. Safe in any thread and in a signal handler."""
        self._is_stop_requested = True

    def run(self, on_status: Callable[[RecorderStatus], None] = lambda _: None) -> RecordingResult:
        """Record until stopped. `on_status` is first called as soon as the drive exists."""
        with self._diagnostic_log:
            self._log_settings()
            result = self._run_sources(on_status)
            _logger.info(
                "%s duration_s=%.1f, can_frames=%d, video_frames=%d, dropped=%d, overflows=%d",
                *(result.ending, result.duration_s, result.can_frames, result.video_frames),
                *(result.dropped, result.overflows),
            )
        return result

    def _log_settings(self) -> None:
        settings = self._settings
        _logger.info(
            "Recording %s: bitrates=%s, data_bitrates=%s, obd=%s, camera_mode=%s, vehicle=%s",
            ", ".join(source.monitor.name for source in self._source_threads),
            *(settings.bitrates, settings.data_bitrates, settings.obd, settings.camera_mode),
            settings.vehicle and Path(settings.vehicle).name,
        )

    def _run_sources(self, on_status: Callable[[RecorderStatus], None]) -> RecordingResult:
        with ExitStack() as writer_stack:
            writer_stack.callback(self._stop_sources)
            with create_drive(self.directory, self._settings):
                self._start_sources()
            self._started_s = self._clock.get_time_s()
            self._diagnostic_log.open(self.directory, find_url_passwords(self._settings.camera))
            self._ipc.open()
            writer_stack.callback(self._ipc.close)
            self._log_writer.open(self.directory)
            writer_stack.callback(self._log_writer.close)
            with ExitStack() as source_stack:
                if self._video:
                    self._video.open(self.directory)
                    source_stack.callback(self._video.close)
                source_stack.callback(self._stop_sources)
                ending = self._run_main_loop(on_status)
                ended_s = self._clock.get_time_s()
            final_status = self._update_status(has_subscriber=False)
            self._log_writer.events.append(Event("end", ended_s, text=ending))
        return self._build_result(final_status, ended_s - self._started_s, ending)

    def _on_frames(self, monitor: SourceMonitor, frames: list[Frame]) -> None:
        if not self._log_writer.add(frames):
            monitor.record_drops(len(frames), "the disk write queue was full")
        self._decode_queue.append(frames)

    def _start_sources(self) -> None:
        self._log_writer.events.append(Event("start", self._clock.get_time_s()))
        for source in self._source_threads:
            source.start()
        for source in self._source_threads if not self._settings.wait else ():
            wait_until(partial(self._is_open_attempt_over, source), math.inf)
            if source.first_error:
                raise InputError(source.first_error)

    def _is_open_attempt_over(self, source: SourceThread[Any]) -> bool:
        return source.first_attempt_done.is_set() or self._is_stop_requested

    def _stop_sources(self) -> None:
        threads = [source.thread for source in self._source_threads if not source.is_stopping]
        for source in self._source_threads:
            source.stop()
        wait_until(lambda: not any(thread.is_alive() for thread in threads), _STOP_TIMEOUT_S)

    def _run_main_loop(self, on_status: Callable[[RecorderStatus], None]) -> str:
        """Publish the status periodically, and return the reason for the end of the recording."""
        published_s = -math.inf
        end_s = self._started_s + (self._settings.seconds or math.inf)
        while True:
            now_s, has_subscriber = self._clock.get_time_s(), self._ipc.has_subscriber()
            self._check_disk(now_s, has_subscriber=has_subscriber)
            if has_subscriber or now_s - published_s >= _IDLE_STATUS_PERIOD_S:
                published_s, status = now_s, self._update_status(has_subscriber=has_subscriber)
                self._ipc.publish_status(status)
                on_status(status)
            time.sleep(min(max(end_s - self._clock.get_time_s(), 0), _POLL_INTERVAL_S))
            if ending := self._check_end_conditions(end_s):
                return ending

    def _check_disk(self, now_s: float, *, has_subscriber: bool) -> None:
        video = self._video
        self._disk.update(
            now_s,
            self._log_writer.bytes_written,
            video.writer.bytes_written if video else 0,
            is_writing_video=bool(video and video.is_writing),
        )
        if video:
            video.update(has_space=self._disk.has_space_for_video, has_subscriber=has_subscriber)

    def _check_end_conditions(self, end_s: float) -> str | None:
        if error := self._log_writer.error:
            return self._report_early_end(f"the log could not be written ({error.strerror})")
        if not self._log_writer.is_running:
            return self._report_early_end(f"the log writer failed (see {DIAGNOSTIC_LOG_FILE})")
        if not self._disk.has_space_for_log:
            return self._report_early_end("the disk was nearly full")
        if self._is_stop_requested or self._ipc.is_stop_requested():
            return "It was stopped."
        if self._clock.get_time_s() >= end_s:
            return "Its time was up."
        if not any(source.thread.is_alive() for source in self._bus_threads):
            return "Its source came to an end."
        return None

    def _report_early_end(self, cause: str) -> str:
        text = f"The recording ended early, since {cause}."
        self._bus_threads[0].monitor.add_warning(text)
        return text

    def _update_status(self, *, has_subscriber: bool) -> RecorderStatus:
        for monotonic_s, text in self._ipc.pop_markers():
            self._log_writer.events.append(
                Event("marker", self._clock.origin_s + monotonic_s, text=text)
            )
            self._marker_count += 1
        frames = [
            frame for _ in range(len(self._decode_queue)) for frame in self._decode_queue.popleft()
        ]
        now_s, decoder = self._clock.get_time_s(), self._decoder  # No frame is later than it.
        try:
            decoder.update(frames, now_s, has_subscriber=has_subscriber)
            latest_frames = decoder.list_latest_frames() if has_subscriber else []
            self._frame_publisher.publish_frames(decoder.latest_batch, decoder.bindings)
        except Exception as error:  # A decoding error must not end the recording.
            latest_frames = []
            if not self._has_logged_decoder_error:
                self._has_logged_decoder_error = True
                _logger.error("Live decoding failed", exc_info=error)
            self._source_threads[0].monitor.add_warning(
                f"Live values could not be shown ({type(error).__name__})."
            )
        if frames:
            self._first_frame_s = min(self._first_frame_s, now_s)
        buses = [source.monitor.poll() for source in self._bus_threads]
        camera = self._video.source_thread.monitor.poll() if self._video else None
        warnings = [text for source in (*buses, camera) if source for text in source.warnings]
        warnings += decoder.warnings
        is_steering_due = now_s - self._first_frame_s > _STEERING_TIMEOUT_S
        if is_steering_due and "steering_deg" not in decoder.history:
            warnings.append(self._describe_missing_steering())
        remaining_s = self._disk.remaining_s
        if remaining_s is not None and remaining_s < _LOW_DISK_THRESHOLD_S:
            warnings.append("The disk has space for less than 10 more minutes.")
        history = decoder.history if has_subscriber else {}
        return RecorderStatus(
            now_s,
            now_s - self._started_s,
            buses,
            camera,
            remaining_s,
            decoder.signals,
            self._marker_count,
            warnings,
            {name: list(points) for name, points in history.items()},
            latest_frames,
        )

    def _describe_missing_steering(self) -> str:
        if self._settings.obd:
            return (
                "This port has no steering angle, which OBD-II does not define. The "
                "drive can be synced and played, but a steering model requires a "
                "connection to one of the car's own buses."
            )
        if profile := self._decoder.vehicle.profile:
            return (
                "No steering angle is received. Check that this is the right bus of the "
                f"{profile.name}."
            )
        return Message(
            t"The vehicle is not recognised, so no steering angle is shown. A recording "
            t"keeps every frame: specify {Option('vehicle')} now, or import a DBC into the "
            t"drive later."
        )

    def _build_result(
        self, final_status: RecorderStatus, duration_s: float, ending: str
    ) -> RecordingResult:
        warnings = list(summarize_events(read_events(self.directory)))
        for source in self._source_threads:
            warnings = list(map(source.monitor.restore_controls, warnings))
        if self._log_writer.error:  # The last events may not have been written either.
            warnings = list(dict.fromkeys([*final_status.warnings, *warnings]))
        if not self._log_writer.frames_written:
            warnings.append("No CAN frame arrived.")
        elif self._settings.obd and "steering_deg" not in self._decoder.history:
            warnings.append(self._describe_missing_steering())
        return RecordingResult(
            self.directory,
            duration_s,
            self._log_writer.frames_written,
            self._video.writer.frames_written if self._video else 0,
            final_status.dropped,
            ending,
            warnings,
            final_status.overflows,
        )
