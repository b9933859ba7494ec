from contextlib import closing
from types import SimpleNamespace

import pytest

from canfuse.ml.steering import predictor


@pytest.mark.parametrize(("duration_s", "pause_s"), [(0.01, 0), (0.1, 0.1), (5, 0.25)])
def test_worker_is_throttled_after_a_slow_task(monkeypatch, duration_s, pause_s):
    times_s = [0.0]
    monkeypatch.setattr(predictor, "time", SimpleNamespace(perf_counter=lambda: times_s[-1]))
    with closing(predictor.BackgroundWorker()) as worker:
        worker.start(lambda: times_s.append(duration_s))
        assert not worker.is_busy(wait=True)
        times_s.append(duration_s + 0.9 * pause_s)
        assert worker.is_throttled() == bool(pause_s)
        times_s.append(duration_s + 1.1 * pause_s)
        assert not worker.is_throttled()
