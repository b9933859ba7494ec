"""No wait in the recorder depends on the wall clock. kernel_cases.py steps a real one."""

import ast
import threading
import time

import can
import pytest

from canfuse.recording.clock import wait_until
from tests.recording.rig import make_video, run_recorder
from tests.support import ROOT

SOURCES = [
    *sorted((ROOT / "canfuse/recording").rglob("*.py")),
    *(ROOT / "canfuse/cli/recording" / name for name in ("commands.py", "detached.py")),
]
# The positional index of `timeout` in the standard library's lock-based waits, and in `Bus.recv`.
TIMEOUT_INDEX = {"wait": 0, "wait_for": 1, "result": 0, "exception": 0, "recv": 0, "acquire": 1}
TIMEOUT_INDEX |= {"as_completed": 1, "Timer": 0, "join": 0, "get": 1, "put": 2}


def find_timed_waits(source):
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Call):
            continue
        receiver, _, name = ast.unparse(node.func).rpartition(".")
        if name not in TIMEOUT_INDEX:
            continue
        is_string_join = name == "join" and receiver[-1:] in ("'", '"')
        is_dictionary_get = name == "get" and node.args and ast.unparse(node.args[0]) != "True"
        has_timeout = any(keyword.arg == "timeout" for keyword in node.keywords)
        if has_timeout or (
            len(node.args) > TIMEOUT_INDEX[name] and not (is_string_join or is_dictionary_get)
        ):
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "source", ["event.wait(1)", "thread.join(s)", "q.get(timeout=1)", "q.get(True, 1)", "b.recv(0)"]
)
def test_the_guard_detects_a_timed_wait(source):
    assert list(find_timed_waits(source)) == [source]


def test_no_source_file_has_a_lock_timeout():
    waits = {(path.name, call) for path in SOURCES for call in find_timed_waits(path.read_text())}
    # filelock polls with `time.sleep`.
    assert {name for name, call in waits} == {"ipc.py"}
    assert all(call.startswith("self._lock.acquire(") for _, call in waits), waits


def test_no_library_makes_a_timed_wait_while_recording(tmp_path, monkeypatch):
    video = make_video(tmp_path / "video.mp4")
    timed_threads, condition_wait = [], threading.Condition.wait
    # An earlier test can leave a daemon thread running, such as tqdm's monitor.
    unrelated_threads = set(threading.enumerate()) - {threading.current_thread()}

    def record_wait(condition, timeout=None):
        if timeout and threading.current_thread() not in unrelated_threads:
            timed_threads.append(threading.current_thread().name)
        return condition_wait(condition, timeout)

    def raise_on_wall_clock():
        raise AssertionError("BusABC.recv computes its timeout from time.time()")

    monkeypatch.setattr(threading.Condition, "wait", record_wait)
    monkeypatch.setattr(can.bus, "time", raise_on_wall_clock)
    with can.Bus("car", "virtual") as car, run_recorder("virtual:car", camera=str(video)) as run:
        car.send(can.Message(arbitration_id=1))
        run.wait_for_frames(1)
    assert timed_threads == []


def test_wait_until_returns_the_result_or_times_out():
    results = iter([[], [], ["frame"]])
    assert wait_until(lambda: next(results), 60, interval_s=0) == ["frame"]
    started_s = time.monotonic()
    assert wait_until(list, 0.05) == []
    assert time.monotonic() - started_s >= 0.05
