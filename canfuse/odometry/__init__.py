"""Monocular visual odometry: KLT tracking, ego-motion and bundle adjustment."""
