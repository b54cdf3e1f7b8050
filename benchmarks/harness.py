"""Timing, peers' environments and the result lines that all suites share."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

RESULTS: list[tuple[str, ...]] = []
"""What the running suite has reported."""

_RESULT = "RESULT "
_CALL = f"""
import importlib, json, sys
module, name, arguments = sys.argv[1:]
result = getattr(importlib.import_module(module), name)(**json.loads(arguments))
print("\\n{_RESULT}" + json.dumps(result), flush=True)
"""


def seconds(work: Callable[[], object], repeats: int = 5, warm: bool = True) -> float:
    """The median time of `work`, after one run that is not counted."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def call(function: str, peers: str | None = None, **arguments: Any) -> Any:
    """Run `module:function` in a new process and give its JSON result.

    `peers` names a list of packages in `benchmarks/peers/`, which get their own environment. It
    borrows our libraries where they fit, so both sides have the same torch.
    """
    python = _environment(peers) if peers else sys.executable
    command = [python, "-c", _CALL, *function.split(":"), json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{function} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.rpartition(_RESULT)[2].splitlines()[0])


def watch_memory(peak: list[int]) -> None:
    """Keep the peak of this process's anonymous resident memory in `peak[0]`, for ever."""
    while True:
        anonymous = Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]
        peak[0] = max(peak[0], int(anonymous) << 10)
        time.sleep(0.05)


def ratio(
    work: str, ours: float, peer: str, theirs: float, target: float, unit: str = "rows/s"
) -> None:
    """Report one comparison of two rates. The target is printed, and not recorded."""
    if not theirs:
        figure(work, f"{_figure(ours)} {unit}; {peer} stopped with an error")
        return
    rates = f"{_figure(ours)} {unit}", f"{peer}: {_figure(theirs)}"
    verdict = "met" if ours / theirs >= target else "MISSED"
    _report((work, *rates, f"{_figure(ours / theirs)}×"), f"{target:g}×, {verdict}")


def figure(work: str, text: str, target: str = "") -> None:
    """Report a measurement that is not a ratio."""
    _report((work, text), target)


def public_data(name: str) -> Path:
    """A path in the folder of public data that the tests use too."""
    if not os.environ.get("SHARDMILL_TEST_DATA"):
        raise SystemExit("Set SHARDMILL_TEST_DATA to the folder of public data.")
    return Path(os.environ["SHARDMILL_TEST_DATA"]) / name


def _report(cells: tuple[str, ...], target: str) -> None:
    RESULTS.append(cells)
    print(" | ".join(cells) + f" (target: {target})" * bool(target), flush=True)


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def _environment(name: str) -> str:
    folder, packages = ROOT / f".venv-{name}", ROOT / "benchmarks" / "peers" / f"{name}.txt"
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    if not stamp.exists() or stamp.read_text() != packages.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        libraries = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
        ours = sysconfig.get_path("purelib")
        (libraries / "borrowed.pth").write_text(f"import site; site.addsitedir({ours!r})")
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", packages], check=True)
        stamp.write_text(packages.read_text())
    return str(python)
