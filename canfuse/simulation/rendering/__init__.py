"""The software renderer of the simulated dashcam."""
