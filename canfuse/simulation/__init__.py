"""A simulated car, road and dashcam with known ground truth."""
