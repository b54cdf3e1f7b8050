"""Run the suites in `benchmarks/suites/`, each a module with `run(scratch)`."""

import argparse
import platform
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

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--record", action="store_true", help="write to docs/benchmarks.md")
    options = parser.parse_args()
    if odd := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(odd)}")
    print(f"{cores()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in options.suites or SUITES:
        print(f"\n## {SUITES[name]}\n")
        suite = import_module(f"benchmarks.suites.{name}")
        harness.RESULTS.clear()
        with TemporaryDirectory(prefix="shardmill-benchmark-") as scratch:
            suite.run(Path(scratch))
        if options.record:
            from benchmarks import record

            record.write_section(SUITES[name], suite.__doc__, harness.RESULTS)
    if options.record:
        record.draw_headlines()
