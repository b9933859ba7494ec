"""Each option reaches the driver, as python-can and FFmpeg define it, or causes a message."""

import inspect
from collections import deque
from importlib import import_module
from types import SimpleNamespace

import av
import can
import pytest
from can.interfaces import BACKENDS
from can.interfaces.vector import VectorBus

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.recording.camera import sources as camera
from canfuse.recording.clock import RecordingClock
from canfuse.recording.interfaces import python_can
from canfuse.recording.interfaces.config import InterfaceConfig
from canfuse.recording.recorder import Recorder
from canfuse.recording.settings import RecordSettings
from canfuse.recording.source_monitor import SourceMonitor
from tests.recording.rig import make_video, run_recorder


def create_config(source, **fields):
    interface, _, channel = source.partition(":")
    return InterfaceConfig(
        interface, channel, "can0", SourceMonitor(source, RecordingClock(), deque()), **fields
    )


def load_constructor(interface):
    module_name, class_name = BACKENDS[interface]
    try:
        return getattr(import_module(module_name), class_name).__init__
    except ImportError, OSError, AttributeError:  # etas needs ctypes.windll.
        pytest.skip(f"python-can cannot import {interface} here")


@pytest.mark.parametrize("interface", sorted(BACKENDS))
def test_listen_only_table_matches_python_can(interface):
    has_parameter = "listen_only" in inspect.signature(load_constructor(interface)).parameters
    assert (interface in python_can.LISTEN_ONLY_INTERFACES) == has_parameter


@pytest.mark.parametrize("interface", ["ixxat", "kvaser", "neovi", "nixnet", "pcan", "vector"])
def test_python_can_reads_every_can_fd_argument(interface):
    constructor = load_constructor(interface)
    for name in python_can.build_bus_options(
        create_config(f"{interface}:0", data_bitrate=2_000_000)
    ):
        is_parameter = name in inspect.signature(constructor).parameters
        assert is_parameter or f'"{name}"' in inspect.getsource(constructor)


@pytest.mark.parametrize("megabits", [1, 2, 4, 5, 8])
def test_vector_gets_a_can_fd_timing(megabits):
    options = python_can.build_bus_options(
        create_config("vector:0", data_bitrate=megabits * 1_000_000)
    )
    timing = can.util.check_or_adjust_timing_clock(options["timing"], [80_000_000])
    assert (timing.nom_bitrate, timing.data_bitrate) == (500_000, megabits * 1_000_000)


def test_listed_adapters_open_the_detected_channel(monkeypatch):
    from can.interfaces import cantact
    from can.interfaces.vector import canlib

    vector_channels = [
        canlib.VectorChannelConfig(
            *(f"VN16{index}0 Channel 1", 0, index, 0, index, 1 << index, 0, 0x10000, False, 0),
            *(None, 1000 + index, 0, ""),
        )
        for index in range(2)
    ]
    driver = SimpleNamespace(Interface=lambda: SimpleNamespace(channel_count=lambda: 1))
    monkeypatch.setattr(canlib, "get_channel_configs", lambda: vector_channels)
    monkeypatch.setattr(cantact, "cantact", driver)
    sources = {device.description: device.source for device in canfuse.list_devices().interfaces}
    assert python_can.build_bus_options(create_config(sources["cantact"]))["channel"] == 0
    for config in vector_channels:
        options = python_can.build_bus_options(create_config(sources[config.name]))
        index = VectorBus._find_global_channel_idx(
            None, options["channel"], None, options["app_name"], vector_channels
        )
        assert index == config.channel_index


@pytest.mark.parametrize(
    "config, expected_source",
    [
        ({"interface": "ixxat", "channel": 1, "unique_hardware_id": "HW123"}, "ixxat:1@HW123"),
        ({"interface": "systec", "channel": 0, "device_number": 7}, "systec:0@7"),
        ({"interface": "neovi", "serial": "CY1234"}, "neovi:1@CY1234"),
    ],
)
def test_device_suffix_selects_the_device(monkeypatch, config, expected_source):
    monkeypatch.setattr(
        can, "detect_available_configs", lambda name: [config] * (name == config["interface"])
    )
    assert expected_source in [device.source for device in canfuse.list_devices().interfaces]
    options = python_can.build_bus_options(create_config(expected_source))
    assert config.items() <= (options | {"interface": config["interface"]}).items()


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"camera_mode": "640x480"}, "needs a device"),
        ({"can": "slcan:port", "bitrates": 33_333}, "no `bitrates=33333`"),
        ({"can": "slcan:port", "data_bitrates": 4_000_000}, "no `data_bitrates=4000000`"),
        ({"can": "vector:0", "data_bitrates": 11_999_999}, "No bit timing"),
        ({"can": "elm327:socket://127.0.0.1:1@9600"}, "takes no baud rate"),
        ({"can": "elm327:socket://127.0.0.1"}, "HOST:PORT"),
        ({"can": "elm327:port@fast", "wait": True}, "not a baud rate"),
    ],
)
def test_unsupported_option_raises(settings, message):
    with pytest.raises(canfuse.InputError, match=message):
        Recorder(RecordSettings(**{"can": "virtual:0", **settings}))


def test_ineffective_bit_rate_warns():
    with run_recorder("virtual:0", bitrates=250_000, data_bitrates=2_000_000) as run:
        pass
    assert [control for text in run.result.warnings for control in list_controls(text)] == [
        Option("bitrate", "250000"),
        Option("data-bitrate", "2000000"),
    ]
    assert all("has no effect" in text for text in run.result.warnings[:2])
    assert "bitrate 250000 has no effect" in canfuse.drive_info(run.directory).warnings[0]


def test_srt_raises_without_libsrt():
    if camera._has_srt_protocol():
        pytest.skip("this build of PyAV has libsrt")
    with pytest.raises(canfuse.InputError, match="no srt:// protocol"):
        Recorder(RecordSettings(can="virtual:0", camera="srt://127.0.0.1:1"))


def test_dshow_selects_a_compressed_format_by_its_frame_rate(monkeypatch):
    def open_dshow(name, format, options):  # noqa: A002 - PyAV's parameter name.
        """Like `dshow_cycle_formats`: the first format of any codec that has the frame rate."""
        assert (name, format) == ("video=Webcam", "dshow")
        assert options.keys() <= {"video_size", "framerate", "rtbufsize"}
        max_rates_hz = {"yuyv422": 10, "mjpeg": 30}
        rate_hz = float(options.get("framerate", 0))
        return next(codec for codec, max_rate_hz in max_rates_hz.items() if rate_hz <= max_rate_hz)

    monkeypatch.setattr(camera, "DEVICE_FORMAT", "dshow")
    monkeypatch.setattr(av, "open", open_dshow)
    assert camera._open_device("Webcam", "1280x720") == "mjpeg"
    assert camera._open_device("Webcam", "1280x720@10") == "yuyv422"


@pytest.mark.parametrize("mode, is_replaced", [("160x120@20", False), ("640x480", True)])
def test_replaced_camera_mode_warns(tmp_path, monkeypatch, mode, is_replaced):
    video = make_video(tmp_path / "video.mp4")
    monkeypatch.setattr(camera, "_open_device", lambda *_: av.open(video))
    monitor = SourceMonitor("camera 0", RecordingClock(), deque())
    camera.make_camera_connector("0", mode, monitor, None)().close()
    assert any("uses 160x120@20" in text for text in monitor.poll().warnings) == is_replaced
