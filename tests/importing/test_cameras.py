import shutil
import tempfile
from functools import cache
from pathlib import Path, PurePath

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.video.camera_groups import CameraClip, group_cameras
from canfuse.video.view_direction import estimate_view_direction
from tests.cli.running import run_json_command
from tests.support import get_shared_path, list_shared_files, write_clip, write_table

# Each is a template per camera, the forward one first. Sources: amkulikov/dashcamigo and
# vortexopenclaw/dashcam-camera-profiles.
DASHCAM_LAYOUTS = {
    "70mai": "Normal/Front/NO20240504-{t}-0001{n}F Normal/Back/NO20240504-{t}-0001{n}B",
    "70mai-export": "NO20240504-{t}-0001{n}F-20240601120000 NO20240504-{t}-0001{n}R-20240601120500",
    "blackvue": "20240504_{t}_NF 20240504_{t}_NR 20240504_{t}_NI 20240504_{t}_NO",
    "cansonic": "20240504_{t}_L 20240504_{t}_R 20240504_{t}_B",
    "carcam": "A/REC20240504-{t}-{n}-A B/REC20240504-{t}-{n}-B D/REC20240504-{t}-{n}-D",
    "ddpai": "200video/20240504{t}_0060 200video/20240504{t}_0060_A",
    "e-ace": "20240504_{t} 20240504_{t}R",
    "fitcamx": "Movie/20240504{t}_0000{n}A Movie_E/20240504{t}_0001{n}B",
    "fitcamx-directories": "Movie/20240504{t}_0000{n}A Movie_E/20240504{t}_0000{n}A",
    "ford": "2024-05-04_{t}_f 2024-05-04_{t}_r",
    "ibox": "F/FILE240504-{t}F R/FILE240504-{t}R",
    "nextbase": "240504_{t}_0{n}_FH 240504_{t}_0{n}_FL 240504_{t}_0{n}_RH 240504_{t}_0{n}_BH",
    "sigmastar": "CH1/CH1-20240504-{t} CH2/CH2-20240504-{t} CH3/CH3-20240504-{t}",
    "tesla": "2024-05-04_{t}-front 2024-05-04_{t}-back 2024-05-04_{t}-left_repeater",
    "thinkware": "cont_rec/REC_2024_05_04_{t}_F cont_rec/REC_2024_05_04_{t}_R",
    "vantrue": "20240504_{t}_00{n}_N_A 20240504_{t}_01{n}_N_B 20240504_{t}_02{n}_N_C",
    "wolfbox": "front_norm/2024_05_04_{t}_00_F extra_norm/2024_05_04_{t}_00_I",
    "prefixed": "FRONT_20240504_{t} REAR_20240504_{t}",
    "day-first": "04052024_{t}_A 04052024_{t}_B",
    "untimed-directories": "Front/FILE{n} Rear/FILE{n}",
    "untimed-letters": "FILE00{n}F FILE00{n}R",
}


@cache
def create_texture(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (60, 80), np.uint8)
    return cv2.resize(noise, (640, 480), interpolation=cv2.INTER_CUBIC)


def write_view(path, direction, seed=0, first_index=0):
    """Write 12 frames of a texture that expands, contracts, pans or stands still."""
    path.parent.mkdir(parents=True, exist_ok=True)
    zoom = {"forward": 1.03, "backward": 1 / 1.03}.get(direction, 1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate=10, width=128, height=72, options={"qp": "10", "preset": "ultrafast"}
        )
        for index in range(first_index, first_index + 12):
            matrix = cv2.getRotationMatrix2D((320, 240), 0, 0.6 * zoom**index)
            matrix[:, 2] += (64 - 320 + 3 * index * (direction == "lateral"), 36 - 240)
            image = cv2.warpAffine(create_texture(seed), matrix, (128, 72))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode(None))
    return path


@cache
def encode_blank_clip(brightness):
    with tempfile.TemporaryDirectory() as directory:
        return write_clip(Path(directory, "clip.mp4"), [brightness] * 2).read_bytes()


def write_blank_clips(directory, names):
    paths = [directory / f"{name}.mp4" for name in names]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_blank_clip(index + 1))
    return paths


def get_clip_names(drive):
    return [Path(clip.entry.source).stem for clip in drive.clips]


@pytest.mark.parametrize("source_directory", list_shared_files("cases/cam_*"))
def test_shared_layout_has_two_forward_clips(source_directory):
    drive = canfuse.import_files(
        "d", [source_directory, get_shared_path("cases/ramp.log")], vehicle="toyota"
    ).drive
    info = canfuse.drive_info(drive)
    assert (len(info.clips), info.video_frames) == (2, 4)
    assert set(info.cameras.values()) == {2}
    assert sum(info.cameras.values()) == sum(path.is_file() for path in source_directory.rglob("*"))
    assert all(name.endswith(("F", "FH", "_00", "front", "_A")) for name in get_clip_names(drive))


@pytest.mark.parametrize("layout", DASHCAM_LAYOUTS.values(), ids=DASHCAM_LAYOUTS)
@pytest.mark.parametrize("import_order", ["together", "front first", "front last"])
def test_only_the_forward_camera_is_on_the_timeline(tmp_path, layout, import_order):
    templates = layout.split()
    names = [t.format(t=f"10{n}30", n=n) for t in templates for n in (15, 16)]
    paths = write_blank_clips(tmp_path / "card", names)
    batches = {
        "together": [[tmp_path / "card"]],
        "front first": [paths[:2], paths[2:]],
        "front last": [paths[-2:], paths[:-2]],
    }[import_order]
    for batch in batches:
        drive = canfuse.import_files("d", batch).drive
    assert get_clip_names(drive) == [path.stem for path in paths[:2]]
    assert [clip.path.read_bytes() for clip in drive.clips] == [p.read_bytes() for p in paths[:2]]
    cameras = canfuse.drive_info(drive).cameras
    assert (next(iter(cameras)), list(cameras.values())) == ("front", [2] * len(templates))


@pytest.mark.parametrize(
    "names",
    [
        "20240504_101530_001 20240504_101530_002 20240504_121530_001 20240504_121530_002",
        "20240504_101530 20240504_101530_part2",
        "20240504_101530_N 20240504_101630_E 20240504_101730_T",
        "20240504_101530_NF 20240504_101530_EF 20240504_101630_PF",
        "Normal/20240504_101530 Event/20240504_101530",
        "there/clip1 there/clip2 back/clip1 back/clip2",
        "tripA/clip1 tripA/clip2 tripB/clip1 tripB/clip2",
        "way_there way_back left_turn rear_ended",
        "20240504_101530_out 20240504_181530_way_back",
        "20240504_101530 20240504_111530_left 20240504_121530_back",
        "trip_A trip_B trip_C trip_D trip_E trip_F",
        "GH010007 GH020007 GX010007",
        "20240504_101530_front phone",
    ],
)
def test_clips_of_one_camera_are_not_split(tmp_path, names):
    paths = write_blank_clips(tmp_path / "card", names.split())
    assert canfuse.drive_info(canfuse.import_files("d", paths).drive).cameras == {
        "front": len(paths)
    }


def test_lettered_parts_that_continue_one_another_are_one_camera(tmp_path):
    write_view(tmp_path / "card/20240504_101530_a.mp4", "forward")
    write_view(tmp_path / "card/20240504_101530_b.mp4", "forward", first_index=12)
    assert len(canfuse.import_files("d", tmp_path / "card").drive.clips) == 2


def test_a_clip_without_a_simultaneous_peer_joins_its_camera(tmp_path):
    names = ["101530_N_A", "101531_N_B", "101630_E_B", "101730_E_A"]
    write_blank_clips(tmp_path / "card", [f"20240504_{name}" for name in names[2:]])
    for index, name in enumerate(names[:2]):
        write_clip(tmp_path / f"card/20240504_{name}.mp4", [10 + index] * 30)
    drive = canfuse.import_files("d", tmp_path / "card").drive
    assert get_clip_names(drive) == ["20240504_101530_N_A", "20240504_101730_E_A"]


@pytest.mark.parametrize(
    ("template", "direction"),
    [
        ("20240504_10{n}30_{letter}", "lateral"),
        ("20240504_10{n}30_{digit}", "backward"),
        *(("MOV{letter}00{n}", direction) for direction in ("backward", "lateral", "static")),
    ],
)
def test_optical_flow_selects_the_forward_camera(tmp_path, template, direction):
    for n in (15, 16):
        other_name = template.format(n=n, letter="A", digit=1)
        write_view(tmp_path / f"card/{other_name}.mp4", direction, seed=n)
        name = template.format(n=n, letter="B", digit=2)
        write_view(tmp_path / f"card/{name}.mp4", "forward", seed=n + 10)
    imported = canfuse.import_files("d", tmp_path / "card")
    expected_names = [template.format(n=n, letter="B", digit=2) for n in (15, 16)]
    assert get_clip_names(imported.drive) == expected_names
    assert "optical flow" in imported.warnings[0]
    parked_names = [template.format(n=10, letter=x, digit=i) for i, x in enumerate("AB", 1)]
    drive = canfuse.import_files("d", write_blank_clips(tmp_path / "card", parked_names)).drive
    assert get_clip_names(drive) == [*expected_names, parked_names[1]]


def test_a_real_dashcam_points_forward():
    path = get_shared_path("drives/kitti-07/video.mp4")
    assert estimate_view_direction([path], canfuse.Progress()) == "forward"


def test_undecided_camera_raises_and_can_be_selected(tmp_path):
    write_blank_clips(tmp_path / "card", ["20240504_101530_X", "20240504_101530_Y"])
    log = write_table(tmp_path / "log.csv", time_s=[0, 5], speed_mps=[1, 2])
    with pytest.raises(canfuse.InputError, match=r"'x'.*'y'") as raised:
        canfuse.import_files("d", [tmp_path / "card", log])
    assert list_controls(raised.value.hint) == [Option("camera", "NAME")]
    result = run_json_command("import", "d", tmp_path / "card", log, "--camera", "Y")
    assert result["cameras"] == {"front": 1, "x": 1}
    canfuse.pin_clip("d", 1)
    shutil.rmtree(tmp_path / "card")
    drive = canfuse.import_files("d", camera="x").drive
    assert (get_clip_names(drive), len(drive.timeline)) == (["20240504_101530_X"], 0)
    assert canfuse.import_files("d", camera="y").drive.timeline.time_s[0] == 1
    with pytest.raises(canfuse.InputError, match="cameras are: x, y"):
        canfuse.import_files("d", camera="rear")


def test_a_selected_camera_survives_later_imports_until_reset(tmp_path):
    paths = write_blank_clips(tmp_path, [f"20240504_10{n}30_N{c}" for n in (15, 16) for c in "FR"])
    canfuse.import_files("d", paths[:2], camera="rear")
    drive = canfuse.import_files("d", paths[2:]).drive
    assert get_clip_names(drive) == [path.stem for path in paths[1::2]]
    assert canfuse.drive_info(drive).cameras == {"front": 2, "named_front": 2}
    drive = canfuse.import_files("d", camera="auto").drive
    assert get_clip_names(drive) == [path.stem for path in paths[::2]]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    layout=st.sampled_from(
        [DASHCAM_LAYOUTS[name] for name in ("70mai", "blackvue", "tesla", "ford")]
    ),
    minutes=st.sets(st.integers(10, 59), min_size=1, max_size=6),
    random=st.randoms(),
)
def test_grouping_is_independent_of_file_order(layout, minutes, random):
    names = [t.format(t=f"10{n}30", n=n) for t in layout.split() for n in minutes]
    clips = [CameraClip(PurePath(f"{name}.mp4"), Path("absent")) for name in names]
    grouping = group_cameras(random.sample(clips, len(clips)), canfuse.Progress())
    assert [clip for clip in clips if clip.camera in grouping.forward_cameras] == clips[
        : len(minutes)
    ]
