"""Options in the recorder's messages keep their structure across processes."""

import pytest

import canfuse
from canfuse.hints import Option, list_controls
from tests.recording.rig import wait_until


def test_startup_error_keeps_its_hint():
    with pytest.raises(canfuse.InputError) as error:
        canfuse.start_recording(canfuse.RecordSettings(can="virtual:0", camera="sim"))
    assert list_controls(error.value.hint) == [Option("can", "sim")]


def test_status_warnings_keep_their_options():
    recording = canfuse.start_recording(canfuse.RecordSettings(can="virtual:0", bitrates=250_000))
    try:
        status = wait_until(recording.status)
    finally:
        assert recording.stop(60)
    for warnings in (status.warnings, status.buses[0].warnings):
        assert Option("bitrate", "250000") in [
            control for warning in warnings for control in list_controls(warning)
        ]
