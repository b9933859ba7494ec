"""The bird's-eye-view (BEV) grid and the waypoint times. Stored weights depend on every value."""

import numpy as np

STEP_S = 0.5
FUTURE_S = STEP_S * np.arange(1, 7)
STEPS = len(FUTURE_S)

# Rows run from behind the car to ahead of it, and columns from its right to its left.
ROWS, COLUMNS = 96, 64
ROW_M, COLUMN_M = 1.0, 0.5
BEHIND_M = 16.0
AHEAD_M = ROWS * ROW_M - BEHIND_M
ASIDE_M = COLUMNS * COLUMN_M / 2

# Input channels: the paper's eight maps, with past frames for the lights and the agents.
ROAD, LIMIT, ROUTE, BOX, HISTORY, SIGNALS = range(6)
LIGHTS, LIGHTS_S = slice(6, 8), (0.0, -1.0)
AGENTS, AGENTS_S = slice(8, 11), np.array((0.0, -0.5, -1.0))
LAYERS = 11

# Target channels, at half the resolution.
TRUE_AGENTS, TRUE_SIGNALS = slice(0, STEPS), slice(STEPS, 2 * STEPS)
TRUE_ROAD, TRUE_PATH = 2 * STEPS, 2 * STEPS + 1
TRUE_LAYERS = 2 * STEPS + 2

# Ego motion: the current speed and yaw rate, then their differences at these past times.
MOTION_S = np.array((0.0, -0.2, -0.4, -0.7, -1.0, -1.5))
HAS_PAST = 2 * len(MOTION_S)  # 1 if the past is known.
# Then the filtered speed, yaw rate and acceleration, from which the kinematic prior starts.
FILTERED_MOTION = slice(HAS_PAST + 1, HAS_PAST + 4)
FILTERED_ACCEL = FILTERED_MOTION.stop - 1
# Then the lead vehicle's speed relative to the ego vehicle. It is unused, and 0, with a map.
LEAD_SPEED = FILTERED_MOTION.stop
MOTION_SIZE = LEAD_SPEED + 1
