"""The columns of the filter bank's output."""

_WHEEL_NAMES = ("fl", "fr", "rl", "rr")
# The columns of a step's output. The first 16 are the candidates of the paper's equation 21.
# Estimator files store the first 20 names; "spread" is the posterior standard deviation.
OUTPUTS = (
    *(f"wheel_{wheel}_rps" for wheel in _WHEEL_NAMES),
    *(f"slip_{wheel}" for wheel in _WHEEL_NAMES),
    *(f"slip_angle_{wheel}_deg" for wheel in _WHEEL_NAMES),
    *("accel_long_mps2", "accel_lat_mps2", "angle_fl_deg", "angle_fr_deg"),
    *("filtered_left", "filtered_right", "spread_left", "spread_right"),
    *("demand_left", "demand_right"),  # Tyre force over load: a lower bound on friction.
    # The smallest demand above the noise. Infinite until the rolling radii are verified.
    "detection_threshold",
    "nis_ratio",  # Smoothed NIS over its limit: under 1 while the filter is consistent.
    "saturation_evidence",  # The CUSUM against linear tyres, in nats.
    # The probability that the road is split, and that this side is the dry one.
    *("dry_side_left", "dry_side_right"),
)
CANDIDATES = OUTPUTS[:16]

# Left and right.
FILTERED, FILTERED_STD, FRICTION_DEMAND, DRY_SIDE_PROBABILITY = (
    slice(OUTPUTS.index(f"{name}_left"), OUTPUTS.index(f"{name}_right") + 1)
    for name in ("filtered", "spread", "demand", "dry_side")
)
NIS_RATIO, DETECTION_THRESHOLD = OUTPUTS.index("nis_ratio"), OUTPUTS.index("detection_threshold")
SATURATION_EVIDENCE = OUTPUTS.index("saturation_evidence")
