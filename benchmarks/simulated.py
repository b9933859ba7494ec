"""Seeded simulated drives with typical dashcam degradations, cached between runs."""

from pathlib import Path

import cv2
import numpy as np

import canfuse.simulation
from canfuse.simulation.scenario import Scenario
from canfuse.simulation.simulate import simulate
from canfuse.storage.cache import compute_digest
from canfuse.storage.home import get_home_directory


def sample_degraded_scenario(seed: int) -> Scenario:
    rng = np.random.default_rng([seed, 5])

    def sample_bernoulli(probability: float) -> bool:
        return bool(rng.random() < probability)

    has_gap = sample_bernoulli(0.15)
    return Scenario(
        seconds=120 if has_gap else round(rng.uniform(60, 90)),
        seed=seed,
        road="motorway" if sample_bernoulli(0.15) else "country",
        frame_rate_hz=float(rng.choice((15, 20, 25, 30))),
        save_gap_s=203.0 if has_gap else 0.0,
        dropped_share=0.02 * sample_bernoulli(0.4),
        doubled_share=0.02 * sample_bernoulli(0.4),
        frame_jitter=0.5 * sample_bernoulli(0.3),
        shake_deg=0.08 * sample_bernoulli(0.3),
        night=sample_bernoulli(0.2),
        wipers=sample_bernoulli(0.2),
        bonnet=sample_bernoulli(0.4),
        burnt_in_clock=sample_bernoulli(0.4),
        queues=sample_bernoulli(0.3),
    )


def render_cached(scenario: Scenario) -> Path:
    """Return the directory of the simulated drive, keyed by `scenario` and the simulator's code."""
    source_files = [
        path.read_bytes() for path in sorted(Path(canfuse.simulation.__file__).parent.rglob("*.py"))
    ]
    directory = (
        get_home_directory() / "cache" / "benchmarks" / compute_digest((scenario, source_files))
    )
    if not directory.exists():
        cv2.setNumThreads(1)  # The benchmark runs one process per core.
        simulate(directory, scenario)
    return directory
