import pytest


@pytest.fixture
def without_estimate(monkeypatch):
    """Export the overlay without first estimating the camera and the motion."""
    monkeypatch.setattr("canfuse.estimation.estimate.is_estimate_needed", lambda _: False)
