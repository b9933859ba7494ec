"""A synthetic clip of known geometry, and a detector stub that finds its objects by colour."""

import shutil

import av
import cv2
import numpy as np
import pytest

import canfuse
from canfuse.perception import detector, drives
from canfuse.perception.detections import LABELS

WIDTH, HEIGHT, RATE_HZ, FRAME_COUNT = 320, 180, 20, 120
CAMERA = canfuse.Camera(0.45, 1.3, 62)
COLOURS = {"car": (30, 60, 200), "pedestrian": (200, 40, 200), "traffic_light": (8, 8, 8)}


def get_car_distance_m(time_s):
    return 16 - 1.5 * time_s


def get_pedestrian_left_m(time_s):
    return 4.6 - 0.9 * time_s


def render_frame(time_s):
    image = np.full((HEIGHT, WIDTH, 3), 150, np.uint8)
    texture = np.random.default_rng(0).uniform(0.75, 1.25, (6, 6, 1))
    for name, ahead_m, left_m, width_m, bottom_m, top_m in (
        ("traffic_light", 14, 0, 0.6, 3.2, 4.6),
        ("car", get_car_distance_m(time_s) + 0.6, -0.6, 1.8, 0, 1.55),
        ("pedestrian", 9, max(get_pedestrian_left_m(time_s), 1.2), 0.7, 0, 1.7),
    ):
        lateral_m, up_m = left_m + np.array((0.5, -0.5)) * width_m, np.array((top_m, bottom_m))
        corners = CAMERA.project_points(np.full(2, ahead_m), lateral_m, WIDTH, HEIGHT, up_m)
        (left, top), (right, bottom) = np.rint(corners).astype(int)
        image[top:bottom, left:right] = cv2.resize(
            texture * COLOURS[name], (right - left, bottom - top)
        )
        if name == "traffic_light":
            row, lamp = (top + 5, (255, 40, 30)) if time_s < 3 else (bottom - 6, (20, 255, 170))
            cv2.circle(image, ((left + right) // 2, row), 3, lamp, -1)
    return image


class ColourDetector:
    image_count = 0

    def __init__(self, name, device):
        pass

    def detect_objects(self, images):
        ColourDetector.image_count += len(images)
        queries = np.zeros((len(images), len(COLOURS), 4 + len(LABELS)))
        for image, rows in zip(images, queries, strict=True):
            for row, (name, colour) in zip(rows, COLOURS.items(), strict=True):
                mask = cv2.inRange(image, np.subtract(colour, 54), np.add(colour, 54))
                x, y, width, height = cv2.boundingRect(cv2.medianBlur(mask, 3))
                row[:4] = np.array((x, y, x + width, y + height)) / ((WIDTH, HEIGHT) * 2)
                row[4 + list(LABELS).index(name)] = 0.9 * (width > 0)
        return queries


def install_stubs(monkeypatch):
    monkeypatch.setattr(detector, "Detector", ColourDetector)
    monkeypatch.setattr(ColourDetector, "image_count", 0)
    monkeypatch.setattr(drives, "update_estimates", lambda drive, progress: drive)
    monkeypatch.setattr("canfuse.drive.video.chunks._CHUNK_S", 2.0)


@pytest.fixture
def stubs(monkeypatch):
    install_stubs(monkeypatch)
    return ColourDetector


def write_video(path, frame_indices=range(FRAME_COUNT)):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", RATE_HZ, {"preset": "ultrafast", "g": "20"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for index in frame_indices:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(render_frame(index / RATE_HZ))))
        container.mux(stream.encode())


def build_perceived_drive(directory):
    directory.mkdir()
    log, clip = directory / "speed.csv", directory / "clip.mp4"
    write_video(clip)
    rows = "".join(f"{index / 10},12,0\n" for index in range(70))
    log.write_text(f"time_s,speed_mps,yaw_rate_dps\n{rows}")
    drive = canfuse.import_files(directory / "drive", [log, clip]).drive
    canfuse.set_camera(canfuse.pin_clip(drive, 0.0), CAMERA)
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_stubs(monkeypatch)
        canfuse.perceive_drive(drive, boxes=directory / "boxes.csv", device="cpu")


@pytest.fixture(scope="session")
def perceived_directory(build_once):
    """A drive at 12 m/s with that clip, after `perceive_drive`. Tests change only copies."""
    return build_once("perceived", build_perceived_drive) / "drive"


@pytest.fixture(scope="session")
def clip_path(perceived_directory):
    return perceived_directory.with_name("clip.mp4")


@pytest.fixture
def perceived(perceived_directory, tmp_path, stubs):
    return canfuse.open_drive(shutil.copytree(perceived_directory, tmp_path / "drive"))
