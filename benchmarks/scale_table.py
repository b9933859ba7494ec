"""`python -m benchmarks scale --json | python -m benchmarks.scale_table`: the docs' table."""

import json
import sys

from benchmarks.scale import SIZES, STEPS, ScaleStep


def format_table(metrics: dict[str, float]) -> str:
    def format_cell(step: ScaleStep, size: str) -> str:
        if size == "library" and not step.in_library:
            return ""
        seconds, peak_mb = (metrics[f"scale_{step.name}_{size}_{unit}"] for unit in ("s", "mb"))
        digits = 3 if seconds < 0.1 else 2 if seconds < 1 else 1 if seconds < 10 else 0
        note = " (one hour)" if size == "long" and step.is_limited_to_one_hour else ""
        time = "under 0.001" if seconds < 5e-4 else f"{seconds:.{digits}f}"
        return f"{time} s, {peak_mb:,.0f} MB{note}"

    rows = [[step.title, *(format_cell(step, size) for size in SIZES)] for step in STEPS]
    lines = [f"| {' | '.join(row)} |\n" for row in (["Step", *SIZES.values()], *rows)]
    return "".join([lines[0], f"|{'---|' * (1 + len(SIZES))}\n", *lines[1:]])


if __name__ == "__main__":
    sys.stdout.write(format_table(json.load(sys.stdin)))
