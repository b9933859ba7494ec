"""A drive's clips and cameras: their timeline, calibration and cached frames."""
