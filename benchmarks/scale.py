"""Time and peak memory of each command, function and page, from one minute to ten hours."""

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import canfuse
from benchmarks.harness import DISPLAY_WRAPPER, UpperBound, run_measured
from benchmarks.long_drive import align_clips, write_long_drive_files
from canfuse.drive.video.thumbnails import Thumbnails

SIZES = {"minute": "One minute", "long": "Ten hours", "library": "Among 500 drives"}
TARGETS = {f"scale_{step}_{size}_s": UpperBound(0.5) for step in ("help", "info") for size in SIZES}
_MINUTE = "--start +0 --end +60"


@dataclass(frozen=True)
class ScaleStep:
    name: str
    title: str
    # The command's arguments, or nothing for a function of `scale_probe` with this name.
    arguments: str = ""
    in_library: bool = False
    is_limited_to_one_hour: bool = False  # It processes every frame or sample.
    repeats: int = 1


# In order: each leaves the drive as the next needs it.
STEPS = (
    ScaleStep("help", "`--help`", "--help", in_library=True, repeats=5),
    ScaleStep("import", "`import`", "import DRIVE FILES", in_library=True),
    ScaleStep("info", "`info`", "info DRIVE", in_library=True, repeats=5),
    ScaleStep("open_drive", "`open_drive`", in_library=True),
    ScaleStep("timeline", "`Drive.timeline`"),
    ScaleStep("signal", "`Drive.signal`, at 100 Hz"),
    ScaleStep("resample", "`resample`, to every frame"),
    ScaleStep("to_dataframe", "`Drive.to_dataframe`"),
    ScaleStep("read_video_frame", "`Drive.read_video_frame`"),
    ScaleStep("read_frames", "`Drive.read_frames` of one id, the first time"),
    ScaleStep("list_messages", "`list_messages`"),
    ScaleStep("first_list", "`list`, the first time", "list", in_library=True),
    ScaleStep("list", "`list`", "list", in_library=True),
    ScaleStep("search", "`search` on two signals", "search CONDITION", in_library=True),
    ScaleStep("library_page", "Library page", in_library=True),
    ScaleStep("review_page", "Review page, to the first frame", in_library=True),
    ScaleStep("train_page", "Train page, to its plan", in_library=True),
    ScaleStep("record_page", "Record page", in_library=True),
    ScaleStep("camera", "`camera`", "camera DRIVE --height 1.3"),
    ScaleStep("label_suggest", "`label suggest`", "label DRIVE suggest"),
    ScaleStep("label_accept", "`label accept`", "label DRIVE accept"),
    ScaleStep(
        "label_add", "`label add`", "label DRIVE add wet --start +10 --end +20", in_library=True
    ),
    ScaleStep("label_list", "`label list`", "label DRIVE list"),
    ScaleStep("formula", "`formula`", "formula DRIVE speed_kph=3.6*speed_mps"),
    ScaleStep("csv", "`export` to CSV", "export DRIVE OUT.csv"),
    ScaleStep("parquet", "`export` to Parquet", "export DRIVE OUT.parquet"),
    ScaleStep(
        "readings", "`export` to Parquet, `--rate raw`", "export DRIVE OUT.parquet --rate raw"
    ),
    ScaleStep("mf4", "`export` to MF4", "export DRIVE OUT.mf4"),
    ScaleStep("log", "`export` to a candump log", "export DRIVE OUT.log"),
    ScaleStep("csv_part", "`export` of a minute to CSV", f"export DRIVE OUT.csv {_MINUTE}"),
    ScaleStep("blf_part", "`export` of a minute to BLF", f"export DRIVE OUT.blf {_MINUTE}"),
    ScaleStep("mcap_part", "`export` of a minute to MCAP", f"export DRIVE OUT.mcap {_MINUTE}"),
    ScaleStep("mp4_part", "`export` of a minute to MP4", f"export DRIVE OUT.mp4 {_MINUTE}"),
    ScaleStep("overlay", "The same with `--overlay`", f"export DRIVE OUT.mp4 {_MINUTE} --overlay"),
    ScaleStep("friction", "`friction`", "friction DRIVE", is_limited_to_one_hour=True),
    ScaleStep(
        "train",
        "`train --arch dave2 --max-steps 50`",
        "train DRIVE --out MODEL --arch dave2 --max-steps 50 --device cpu",
    ),
    ScaleStep(
        "compare",
        "`compare --seeds 1 --max-steps 50`, of one signal",
        "compare DRIVE --out OUT --seeds 1 --max-steps 50 --signals speed_mps --device cpu",
    ),
    ScaleStep("onnx", "`onnx`", "onnx MODEL OUT.onnx"),
    ScaleStep("trim", "`trim` to a minute", f"trim DRIVE {_MINUTE}", in_library=True),
    ScaleStep(
        "evaluate", "`evaluate` on that minute", "evaluate MODEL DRIVE --include-seen --device cpu"
    ),
    ScaleStep("sync", "`sync`", "sync DRIVE", is_limited_to_one_hour=True),
    ScaleStep("estimate", "`estimate`", "estimate DRIVE", is_limited_to_one_hour=True),
    ScaleStep("discover", "`discover`", "discover DRIVE", is_limited_to_one_hour=True),
    ScaleStep("rename", "`rename`", "rename DRIVE renamed", in_library=True),
    ScaleStep("devices", "`devices`", "devices"),
    ScaleStep(
        "simulate",
        "`simulate --no-video`",
        "simulate OUT --seconds SECONDS --no-video",
        is_limited_to_one_hour=True,
    ),
)


def run_benchmark(seed: int, hours: float = 10, drives: int = 500) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        minute = _HomeDirectory(directory / "minute", 1 / 60, seed)
        hour, long = (
            _HomeDirectory(directory / "hour", hours / 10, seed),
            _HomeDirectory(directory / "long", hours, seed),
        )
        library = _HomeDirectory(directory / "library", 1 / 60, seed)
        metrics = {}
        for step in STEPS:
            sys.stderr.write(f"  {step.name}\n")
            homes = {"minute": minute, "long": hour if step.is_limited_to_one_hour else long}
            for size, home in (homes | {"library": library} if step.in_library else homes).items():
                seconds, peak_mb = min(home.measure_step(step) for _ in range(step.repeats))
                metrics[f"scale_{step.name}_{size}_s"] = seconds
                metrics[f"scale_{step.name}_{size}_mb"] = peak_mb
                if step.name == "import" and home is minute:
                    hour.measure_step(step)
                    library.copy_drives(minute.drive, drives - 1)
        return metrics


class _HomeDirectory:
    """A home directory with the input files of the drive that the steps run on."""

    def __init__(self, directory: Path, hours: float, seed: int) -> None:
        self.directory, self.drive = directory, directory / "recordings" / "measured"
        self._seconds = round(3600 * hours)
        self._start_s = write_long_drive_files(directory / "files", hours, seed)

    def copy_drives(self, drive: Path, count: int) -> None:
        Thumbnails(canfuse.open_drive(drive).clips[0]).extract_thumbnails(
            canfuse.Progress(), first_only=True
        )
        for index in range(count):
            shutil.copytree(drive, self.drive.with_name(f"drive-{index}"), copy_function=os.link)

    def measure_step(self, step: ScaleStep) -> tuple[float, float]:
        env = os.environ | {"CANFUSE_HOME": str(self.directory)}
        with tempfile.TemporaryDirectory(dir=self.directory) as temporary_directory:
            output = Path(temporary_directory) / "out"
            if not step.arguments:
                display_wrapper = DISPLAY_WRAPPER if step.name.endswith("_page") else ()
                probe = (
                    sys.executable,
                    "-m",
                    "benchmarks.scale_probe",
                    step.name,
                    self.drive,
                    output,
                )
                peak_mb = run_measured(*display_wrapper, *probe, env=env)[1]
                return float(output.read_text()), peak_mb
            names = {"DRIVE": self.drive.name, "MODEL": "model", "FILES": self.directory / "files"}
            names |= {"SECONDS": self._seconds, "CONDITION": "speed_mps > 10 and steering_deg > 5"}
            arguments = [
                output.with_suffix(argument[3:])
                if argument.startswith("OUT")
                else names.get(argument, argument)
                for argument in step.arguments.split()
            ]
            # A periodic drive has no unique offset, so sync may exit with 3.
            measured = run_measured(
                sys.executable, "-m", "canfuse", *arguments, env=env, exit_statuses=(0, 3)
            )
        if step.name in ("import", "sync"):
            align_clips(canfuse.open_drive(self.drive), self._start_s)
        return measured
