import os
import shutil
import subprocess
import sys

import pytest

import canfuse
from canfuse.drive.video.chunks import run_extractors, split_into_chunks
from canfuse.ml.presets import get_default_spec
from canfuse.ml.steering.data.frames import create_frame_extractor
from canfuse.storage.cache import DriveCache

IDLE_CPU_SCRIPT = """
import time
{imports}
from canfuse.ml.training.devices import throttle_openmp_spinning
torch.set_num_threads(2)
values = torch.ones(1 << 16)
with throttle_openmp_spinning():
    time.sleep(0.5)
    samples_s = []
    for _ in range(30):
        start_s = time.process_time() - time.thread_time()
        values.add_(1)
        time.sleep(0.03)
        samples_s.append(time.process_time() - time.thread_time() - start_s)
print(sorted(samples_s)[15])
"""


def build_entry(directory):
    (directory / "data").write_text("data")


def test_cache_keeps_leased_entry_until_release(tmp_path):
    first_cache, second_cache = DriveCache(tmp_path), DriveCache(tmp_path)
    with second_cache.acquire_lease():
        with first_cache.acquire_lease():
            old_entry = first_cache.get_or_build("frames", 10, build_entry)
            new_entry = second_cache.get_or_build("frames", 20, build_entry)
            assert old_entry.exists()
        assert new_entry.exists()
    assert list((tmp_path / "cache").iterdir()) == [new_entry]


def test_cache_ignores_lease_of_killed_process(tmp_path):
    old_entry = DriveCache(tmp_path).get_or_build("frames", 10, build_entry)
    script = (
        "import os, pathlib, sys; from canfuse.storage.cache import DriveCache\n"
        "with DriveCache(pathlib.Path(sys.argv[1])).acquire_lease(): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    DriveCache(tmp_path).get_or_build("frames", 20, build_entry)
    assert not old_entry.exists()


def test_train_keeps_its_frame_cache_when_another_rate_is_extracted(drive):
    drive = canfuse.trim_drive(drive, end_s=drive.timeline.time_s[140])

    for entry in drive.directory.glob("cache/images-200x66-*"):  # Left by other tests.
        shutil.rmtree(entry)

    def request_other_rate(_):
        chunks = split_into_chunks(canfuse.open_drive(drive).clips[0])[:1]
        run_extractors(
            chunks, create_frame_extractor(get_default_spec("dave2"), 2), "", canfuse.Progress()
        )
        counts.append(len(list(drive.directory.glob("cache/images-200x66-*"))))

    counts, recipe = [], canfuse.Recipe(max_steps=1, batch_size=4)
    canfuse.train(drive, "m", arch="dave2", recipe=recipe, on_epoch=request_other_rate)
    assert counts == [2]
    # The entry that was built during the lease is newer, so the lease's end leaves it too.
    assert len(list(drive.directory.glob("cache/images-200x66-*"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it measures GNU OpenMP")
@pytest.mark.parametrize("imports", ["import canfuse.ml, torch", "import torch"])
def test_idle_openmp_threads_do_not_spin(imports):
    """With libgomp's default, a worker uses over 1 ms of CPU time after each parallel region."""
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", IDLE_CPU_SCRIPT.format(imports=imports)]
    assert float(subprocess.check_output(command, env=environment)) < 0.0005
