"""Model inputs must not depend on later samples of a log."""

import numpy as np
import pytest

import canfuse
from canfuse.drive.scene import load_scene
from canfuse.ml.presets import get_default_spec
from canfuse.ml.steering.data.examples import sample_inputs
from canfuse.ml.steering.train import resolve_network_spec
from canfuse.ml.trajectory.rasterizer import SceneRasterizer
from canfuse.signals.standard import STANDARD_SIGNALS
from tests.support import get_shared_path


@pytest.mark.parametrize("source", ["simulated", "real"])
def test_inputs_are_unchanged_when_later_frames_are_reversed(source, simulated, tmp_path):
    log = simulated.log if source == "simulated" else get_shared_path("drives/rav4-highway/can.log")
    lines = [line.split() for line in log.read_text().splitlines()]
    split_index = len(lines) // 2
    split_s = float(lines[split_index][0].strip("()"))
    payloads = {}
    for _, bus, frame in lines[split_index:]:
        payloads.setdefault((bus, frame.partition("#")[0]), []).append(frame)
    future = [
        (time, bus, payloads[bus, frame.partition("#")[0]].pop())
        for time, bus, frame in lines[split_index:]
    ]
    (tmp_path / "can.log").write_text(
        "".join(f"{' '.join(row)}\n" for row in lines[:split_index] + future)
    )
    original = canfuse.import_files("original", [log], link=True).drive
    altered = canfuse.import_files("altered", [tmp_path / "can.log"], link=True).drive
    names = [name for name in STANDARD_SIGNALS if name in original.signal_names]
    assert {"steering_rate_dps", "speed_mps"} <= set(names)
    past_s = split_s - np.arange(200, 0, -1) / 1000
    expected, values = (sample_inputs(drive, names, past_s) for drive in (original, altered))
    for name, expected_column, column in zip(names, expected.T, values.T, strict=True):
        assert np.array_equal(expected_column, column), name
    assert not np.array_equal(
        *(sample_inputs(drive, names, past_s + 1) for drive in (original, altered))
    )
    scenes = [SceneRasterizer(load_scene(drive), past_s[-1]) for drive in (original, altered)]
    np.testing.assert_allclose(scenes[0].get_ego_motion(), scenes[1].get_ego_motion(), atol=1e-5)
    np.testing.assert_array_equal(scenes[0].rasterize_inputs(), scenes[1].rasterize_inputs())


def test_resolve_network_spec_rejects_estimated_friction(drive):
    canfuse.estimate_friction(drive)
    drives, options = [canfuse.open_drive(drive)], canfuse.NetworkOptions()
    with pytest.raises(canfuse.InputError, match="4 s later"):
        resolve_network_spec(drives, get_default_spec("dave2"), options, ["friction_left"], None)
