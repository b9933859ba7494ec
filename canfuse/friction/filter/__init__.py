"""The bank of extended Kalman filters that estimates tyre-road friction."""
