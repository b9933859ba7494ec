import subprocess
import sys
import threading

import can
import pytest

import canfuse
from canfuse.cli.recording.live_model import LiveModel
from canfuse.logs.frames import MessageKey
from canfuse.recording.live.feed import FrameSubscriber
from canfuse.recording.preview import PreviewRecorder
from canfuse.recording.remote import Recording
from canfuse.recording.settings import RecordSettings
from tests.recording.rig import wait_until


def test_preview_publishes_frames_but_transmits_and_stores_nothing(home):
    recorder = PreviewRecorder(RecordSettings(can=("virtual:preview",), drive="trip", obd=True))
    client, subscriber = Recording(recorder.directory), FrameSubscriber(recorder.directory)
    thread = threading.Thread(target=recorder.run)

    def send_and_read():
        car.send(can.Message(arbitration_id=0x123, is_extended_id=False, data=b"\x01\x02"))
        client.status()
        return subscriber.read()

    with can.Bus("preview", "virtual") as car:
        thread.start()
        try:
            frames = wait_until(send_and_read)[0]
            assert "sends no OBD-II requests" in " ".join(wait_until(client.status).warnings)
            assert [path.name for path in recorder.directory.iterdir()] == ["live"]
        finally:
            recorder.stop()
            thread.join()
        assert car.recv(0) is None
    assert next(frames.group_by_message())[0] == MessageKey("can0", 0x123)
    assert frames.data[0, :2].tolist() == [1, 2]
    assert not recorder.directory.exists()
    assert not home.exists()


def test_record_shows_a_model_without_loading_torch(model):
    with pytest.raises(canfuse.InputError, match="camera"):
        LiveModel(str(model.directory), has_camera=False)
    script = """
import os, signal, sys
from canfuse.cli.recording import commands as recording
from canfuse.cli.main import main

def print_status(display, status):
    if display._model.format_prediction() or display._model.warnings:
        print(recording.format_status_line(status, display._model), "torch" in sys.modules)
        os.kill(os.getpid(), signal.SIGTERM)

recording._StatusDisplay._print_status = print_status
main()
"""
    arguments = ("record", "--can", "sim", "--camera", "sim", "--seconds", "90", "--model")
    command = [sys.executable, "-c", script, *arguments, model.directory]
    line = subprocess.check_output(command, text=True).splitlines()[0]
    assert line.endswith("False")
    assert "model +" in line or "model -" in line.replace("model --", "")
