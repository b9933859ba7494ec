"""`python -m benchmarks [NAME] [--seed N] [--json]`"""

import argparse
import json
import math
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import MissingDataError

# A benchmark is a module with `run_benchmark(seed)`, which returns metrics by name, and `TARGETS`.
NAMES = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[!_]*.py")
    if "\nTARGETS" in path.read_text("utf-8")
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("name", nargs="?", choices=NAMES, help="default: all of them")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one flat object")
    options = parser.parse_args()
    metrics = {}
    for name in [options.name] if options.name else NAMES:
        sys.stderr.write(f"Running {name}\n")
        module = import_module(f"benchmarks.{name}")
        try:
            results = {
                key: float(value) for key, value in module.run_benchmark(options.seed).items()
            }
        except MissingDataError as error:
            sys.stderr.write(f"Skipped {name}: {error}\n")
            continue
        metrics |= results
        for metric, value in results.items() if not options.json else ():
            verdict = target.format_verdict(value) if (target := module.TARGETS.get(metric)) else ""
            sys.stdout.write(f"{metric:<48}{value:>12.4g}  {verdict}".rstrip() + "\n")
    if options.json:
        # JSON has no infinity, which stands for a miss.
        finite = {name: value if math.isfinite(value) else 1e9 for name, value in metrics.items()}
        sys.stdout.write(json.dumps(finite) + "\n")


if __name__ == "__main__":
    main()
