import numpy as np
import pytest

import canfuse
from canfuse.hints import Command, list_controls
from canfuse.logs.frames import format_candump_line
from canfuse.recording.interfaces.virtual import iter_log_frames


def write_log(path, times_s):
    lines = (
        format_candump_line(time_s, "can0", 1, 0, index.to_bytes(8))
        for index, time_s in enumerate(times_s)
    )
    path.write_text("".join(lines))
    return path


@pytest.mark.parametrize(("start_s", "period_s"), [(2**32 / 1e6 - 5, 2**32 / 1e6), (32, 37)])
def test_replay_corrects_wraps_and_restarts(tmp_path, start_s, period_s):
    expected_s, warnings = np.arange(1000) / 100, []
    log = write_log(tmp_path / "can.log", (start_s + expected_s) % period_s)
    frames = list(iter_log_frames(log, warnings.append))
    assert [int.from_bytes(frame[4]) for frame in frames] == list(range(1000))
    drive = canfuse.import_files("drive", log).drive
    assert frames[-1][0] == pytest.approx(np.ptp(drive.span_s), abs=1e-5)
    assert frames[-1][0] >= expected_s[-1] - 0.011
    assert len(warnings) == 1


def test_replay_of_ambiguous_timestamps_raises_with_a_hint(tmp_path):
    with pytest.raises(canfuse.InputError, match="backwards") as error:
        iter_log_frames(write_log(tmp_path / "can.log", 100 - np.arange(1000) / 100))
    assert Command("import") in list_controls(error.value.hint)
