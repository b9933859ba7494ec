"""The `devices` and `record` commands."""

import logging
import math
import shlex
import shutil
import signal
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.startup import import_can_without_asammdf
from canfuse.cli.terminal import JsonFlag
from canfuse.recording.diagnostics import DiagnosticLog

if TYPE_CHECKING:
    from pathlib import Path

    from canfuse.cli.recording.live_model import LiveModel
    from canfuse.recording.recorder import Recorder
    from canfuse.recording.settings import RecordSettings
    from canfuse.recording.status import RecorderStatus

_LOG_PERIOD_S = 10.0
_WARNING_REPEAT_INTERVAL_S = 30.0


def run_devices_command(as_json: JsonFlag = False) -> None:
    """List the CAN interfaces, serial ports, cameras and GPUs."""
    from canfuse.ml.gpus import list_gpus
    from canfuse.recording.devices import list_devices

    import_can_without_asammdf()
    device_list, gpus = list_devices(), list_gpus()
    if as_json:
        terminal.print_json(vars(device_list) | {"gpus": gpus})
        return
    rows = [
        (kind, f"{option} {shlex.quote(device.source)}", device.description)
        for kind, option, devices in (
            ("Interface", "--can", device_list.interfaces),
            ("Serial port", "--can", device_list.serial_ports),
            ("Camera", "--camera", device_list.cameras),
        )
        for device in devices
    ]
    terminal.print_table(("Kind", "Record with", "Description"), rows, text_columns=3)
    terminal.print_line()
    for gpu in gpus:
        terminal.print_line(
            f"GPU: {gpu.name}, {gpu.description}. Train with --device {gpu.device}"
            if gpu.device
            else f"GPU: {gpu.name} cannot be used: {gpu.description}"
        )
    if not gpus:
        terminal.print_line("GPU: none found. Training uses the CPU.")


def run_record_command(
    drive: Annotated[
        str | None, typer.Argument(metavar="DRIVE", help="A new drive. Default: the date and time.")
    ] = None,
    can: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INTERFACE:CHANNEL",
            help="Such as socketcan:can0, slcan:PORT, elm327:PORT, elm327:socket://HOST:PORT, "
            "replay:FILE or sim. Once for each bus.",
        ),
    ] = None,
    bitrate: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="Bit/s, once or per bus. Default: the vehicle's, or 500000."
        ),
    ] = None,
    data_bitrate: Annotated[
        list[int] | None, typer.Option(metavar="N", help="The same for CAN FD; 0 is classic CAN.")
    ] = None,
    vehicle: Annotated[
        str | None,
        typer.Option(metavar="NAME|FILE", help="The vehicle profile. Default: detected."),
    ] = None,
    dbc: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[BUS=]FILE", help="A DBC file to store in the drive. BUS is a name like can0."
        ),
    ] = None,
    obd: Annotated[
        bool, typer.Option("--obd", help="Send OBD-II read requests on the first bus.")
    ] = False,
    camera: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", envvar="CANFUSE_CAMERA", help="A device, URL, file or sim."),
    ] = None,
    camera_mode: Annotated[
        str | None,
        typer.Option(metavar="WxH[@FPS]", help="The capture mode. Default: the device's."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A steering model whose prediction is shown live."),
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(metavar="S", help="The duration. Default: until Ctrl-C.")
    ] = None,
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Start even if a device is missing, and keep retrying it."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Record CAN frames and video into a new drive. Without --obd nothing is transmitted."""
    from canfuse.recording.settings import RecordSettings

    live_model = None
    if model is not None:
        from canfuse.cli.recording.live_model import LiveModel

        live_model = LiveModel(model, has_camera=bool(camera))
    recorder = make_recorder(
        RecordSettings(
            can=tuple(can or ()),
            drive=drive,
            camera=camera,
            camera_mode=camera_mode,
            vehicle=vehicle,
            dbcs=tuple(dbc or ()),
            bitrates=tuple(bitrate or ()),
            data_bitrates=tuple(data_bitrate or ()),
            obd=obd,
            seconds=seconds,
            wait=wait,
        )
    )
    with _StatusDisplay(recorder.directory, live_model) as display:
        result = recorder.run(display.update_status)
    result.warnings.extend(live_model.warnings if live_model else ())
    if as_json:
        terminal.print_json(result)
        return
    video = f" and {result.video_frames:,} video frames" if camera else ""
    overflows = f" and {result.overflows:,} buffer overflow(s)" if result.overflows else ""
    duration = _format_elapsed_time(result.duration_s)
    terminal.print_line(
        f"Recorded {result.can_frames:,} CAN frames{video} in {duration}, "
        f"with {result.dropped:,} dropped{overflows}."
    )
    terminal.print_warnings(
        warning for warning in result.warnings if warning not in display.warned_s
    )
    terminal.print_line(
        f"Next: canfuse {'sync' if result.video_frames else 'info'} {drive or result.drive}"
    )


def make_recorder(
    settings: RecordSettings, *, captures_stderr: bool = False, is_preview: bool = False
) -> Recorder:
    """Create a recorder that owns the process: SIGINT, SIGTERM and SIGHUP finalize the drive."""
    import_can_without_asammdf()
    from canfuse.recording.preview import PreviewRecorder
    from canfuse.recording.recorder import Recorder

    logging.getLogger("can").setLevel(logging.CRITICAL)  # It also raises each error that it logs.
    recorder = (PreviewRecorder if is_preview else Recorder)(
        settings, DiagnosticLog(captures_process=True, captures_stderr=captures_stderr)
    )
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        # nohup ignores SIGHUP so that a recording outlives its terminal.
        if signal_number and not (
            name == "SIGHUP" and signal.getsignal(signal_number) == signal.SIG_IGN
        ):
            signal.signal(signal_number, lambda *_: recorder.stop())
    return recorder


def format_status_line(status: RecorderStatus, model: LiveModel | None = None) -> str:
    from canfuse.signals.standard import FRICTION

    speed_mps, steering_deg = map(status.signals.get, ("speed_mps", "steering_deg"))
    friction = [
        "--" if value is None else f"{value:.2f}" for value in map(status.signals.get, FRICTION)
    ]
    remaining_s = status.disk_left_s
    parts = (
        _format_elapsed_time(status.elapsed_s),
        f"{sum(bus.rate_hz for bus in status.buses):,.0f} frames/s",
        status.camera and f"{status.camera.rate_hz:.0f} fps",
        f"{status.dropped:,} dropped",
        status.overflows and f"{status.overflows:,} overflows",
        "-- km/h" if speed_mps is None else f"{3.6 * speed_mps:.0f} km/h",
        "steering --" if steering_deg is None else f"steering {round(steering_deg):+}°",
        model and f"model {model.format_prediction() or '--'}",
        friction != ["--", "--"] and f"friction {'/'.join(friction)}",
        "disk --" if remaining_s is None else f"disk {_format_remaining_time(remaining_s)}",
    )
    return "  ".join(part for part in parts if part)


class _StatusDisplay:
    """Prints the status on its own thread, so that a blocked terminal cannot block the recorder."""

    def __init__(self, directory: Path, model: LiveModel | None) -> None:
        self._model = model
        self.warned_s: dict[str, float] = {}
        self._directory = directory
        self._is_terminal = sys.stderr.isatty()
        self._status: RecorderStatus | None = None
        self._logged_s = 0.0
        self._status_changed = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> _StatusDisplay:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._status_changed.set()
        self._thread.join()
        if self._model:
            self._model.close()

    def update_status(self, status: RecorderStatus) -> None:
        if self._model:
            self._model.start(self._directory)
        self._status = status
        self._status_changed.set()

    def _run(self) -> None:
        with suppress(OSError):
            is_first = True
            while self._status_changed.wait() and not self._is_closing:
                self._status_changed.clear()
                if is_first:
                    terminal.print_warnings([f"{self._directory} (Ctrl-C ends it)"], "Recording")
                is_first = False
                assert self._status
                self._print_status(self._status)
            self._clear_line()

    def _print_status(self, status: RecorderStatus) -> None:
        now_s = status.elapsed_s
        self._clear_line()
        for warning in (*status.warnings, *(self._model.warnings if self._model else ())):
            if now_s - self.warned_s.get(warning, -math.inf) > _WARNING_REPEAT_INTERVAL_S:
                terminal.print_warnings([warning])
            self.warned_s[warning] = now_s
        line = format_status_line(status, self._model)
        if self._is_terminal:
            is_live = all(source.is_live for source in (*status.buses, status.camera) if source)
            width = shutil.get_terminal_size().columns - 1
            typer.secho(line[:width], nl=False, err=True, fg="green" if is_live else "red")
        elif now_s - self._logged_s >= (_LOG_PERIOD_S if self._logged_s else 2.5):
            self._logged_s = now_s
            typer.echo(line, err=True)

    def _clear_line(self) -> None:
        if self._is_terminal:
            typer.echo("\r\x1b[K", nl=False, err=True)


def _format_elapsed_time(seconds: float) -> str:
    minutes, remainder_s = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remainder_s:02}"


def _format_remaining_time(seconds: float) -> str:
    return f"{seconds / 3600:.0f} h" if seconds >= 7200 else f"{seconds / 60:.0f} min"
