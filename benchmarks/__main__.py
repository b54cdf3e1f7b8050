"""Run the suites in `benchmarks/suites/`, each a module with `run(scratch)`."""

import argparse
import platform
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import harness
from shardmill.base.threads import cores

SUITES = {
    "images": "Serving images",
    "photos": "Photos",
    "large": "Larger than memory",
    "streaming": "From a bucket",
    "gpu": "On a GPU",
    "federated": "Federated rounds and splits",
    "image_folder": "Building from image files",
    "text": "Text",
    "documents": "Tokenizing documents",
    "packing": "Packed tokens",
    "own_data": "Own data and steps",
    "sequences": "Sequences and tables",
    "large_tables": "Large CSV files",
    "tables": "Categories and forecasts",
    "pipeline": "Stages, Prefect and DVC",
    "growth": "Growing data and more workers",
    "buckets": "Inputs from buckets",
    "looking": "Inspecting and comparing",
    "corners": "Corners of the loader",
}


def run(name: str, recording: bool) -> None:
    print(f"\n## {SUITES[name]}\n", flush=True)
    suite, start = import_module(f"benchmarks.suites.{name}"), time.monotonic()
    harness.RESULTS.clear()
    with TemporaryDirectory(prefix="shardmill-benchmark-") as scratch:
        suite.run(Path(scratch))
    print(f"({time.monotonic() - start:.0f} s)", flush=True)
    if recording:
        from benchmarks import record

        record.write_section(SUITES[name], suite.__doc__, harness.RESULTS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--record", action="store_true", help="write to docs/benchmarks.md")
    options = parser.parse_args()
    if odd := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(odd)}")
    print(f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}")
    failed = []
    for name in options.suites or SUITES:
        try:
            run(name, options.record)
        except Exception:  # One peer that breaks should not cost the other suites' figures.
            traceback.print_exc()
            failed.append(name)
    if options.record:
        import_module("benchmarks.record").draw_headlines()
    sys.exit(f"These suites failed: {', '.join(failed)}" if failed else 0)
