"""The video as a sensor: camera calibration, yaw rate, speed and steering."""
