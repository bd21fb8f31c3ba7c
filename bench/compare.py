"""Times ptx-reduce beside C-Vise, Shrink Ray and a bare line deleter, and prints the table of docs/performance.md.

    python3 bench/compare.py --shared ../shared [--tools ptx-reduce cvise ...] [--cases segv-1128 ...] [--plot FILE]

`ptx-reduce`, `cvise` and `shrinkray` must be on PATH. A peer's runs are long, so they are kept in bench/results.json and
repeated only when `--tools` names it. The plot needs matplotlib.
"""

import argparse
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

RESULTS = Path(__file__).with_name("results.json")
OURS = ["ptx-reduce", "ptx-reduce with the script"]
PEERS = ["cvise", "shrinkray", "delete-lines"]
SHORT_SECONDS = 6


@dataclass
class Case:
    version: str
    architecture: str
    status: int
    message: str = ""


CASES = {
    "segv-1128": Case("13.0.88", "sm_90", 139),
    "segv-3004": Case("13.0.88", "sm_90", 139),
    "segv-8670": Case("13.0.88", "sm_90", 139),
    "cub-library": Case("13.5.37", "sm_90a", 255, "C7907"),
    "triton-attention": Case("13.0.88", "sm_90a", 0, "C7511"),
}


@dataclass
class Run:
    seconds: float
    stopped: bool
    # Seconds, instructions and script runs, each time that the number of instructions fell.
    history: list[list[float]]
    tests: int

    def size(self) -> int:
        return int(self.history[-1][1])

    def reached(self, size: int) -> float | None:
        return next((seconds for seconds, instructions, _ in self.history if instructions <= size), None)


def command(tool: str, case: Case, shared: Path, jobs: str) -> list[str]:
    symptom = ["--message", case.message] if case.status == 0 else []
    ours = ["ptx-reduce", "-q", "-j", jobs, "--json", "summary.json"]
    quiet = ["--no-llm", "--no-restart", "--no-history", "--ui", "basic", "--volume", "quiet"]
    return {
        OURS[0]: [*ours, "k.ptx", "--compiler", f"{case.version} -O3", *symptom],
        OURS[1]: [*ours, "./t.sh", "k.ptx"],
        "cvise": ["cvise", "--not-c", "--n", jobs, "--tidy", "--skip-key-off", "./t.sh", "k.ptx"],
        "shrinkray": ["shrinkray", *quiet, "--parallelism", jobs, "./t.sh", "k.ptx"],
        "delete-lines": [str(shared / "peers/delete-lines.py"), "./t.sh", "k.ptx"],
    }[tool]


def measure(tool: str, name: str, shared: Path, jobs: int, limit: float) -> Run:
    case = CASES[name]
    ptxas = subprocess.check_output(["ptx-reduce", "toolchain", "path", case.version], text=True).strip()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        candidate, calls = folder / "k.ptx", folder / "calls"
        shutil.copyfile(shared / f"cases/compile/{name}.ptx", candidate)
        shutil.copy(shared / "peers/same-failure.sh", folder / "t.sh")
        calls.touch()
        settings = {"PTXAS": ptxas, "ARCH": case.architecture, "STATUS": str(case.status), "MESSAGE": case.message}
        arguments = command(tool, case, shared, str(jobs))
        started = time.monotonic()
        process = subprocess.Popen(
            arguments,
            cwd=folder,
            env={**os.environ, **settings, "CALLS": str(calls)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        if tool in OURS:
            if process.wait() != 0:
                raise subprocess.CalledProcessError(process.returncode, arguments)
            seconds, summary = time.monotonic() - started, json.loads((folder / "summary.json").read_text())
            # What the process's own clock missed counts as having come first.
            before = seconds - summary["seconds"]
            return Run(seconds, False, [[round(before + at, 3), size, 0] for at, size in summary["history"]], summary["tests"])
        return watch(process, candidate, calls, started, limit)


def typical(tool: str, name: str, shared: Path, jobs: int, limit: float) -> Run:
    """The median of five runs, or one run if that is long."""
    runs = [measure(tool, name, shared, jobs, limit)]
    if runs[0].seconds < SHORT_SECONDS:
        runs += [measure(tool, name, shared, jobs, limit) for _ in range(4)]
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def instructions(text: bytes) -> int | None:
    said = subprocess.run(["ptx-reduce", "check", "-"], input=text, capture_output=True, check=False).stdout
    found = re.search(rb"(\d+) instructions?,.* 0 opaque", said)
    return int(found[1]) if found else None


def watch(process: subprocess.Popen[bytes], candidate: Path, calls: Path, started: float, limit: float) -> Run:
    """Copies each version of the file while the peer runs, and counts instructions only afterwards."""
    versions: list[tuple[float, bytes, int]] = []
    has_ended, seconds = False, 0.0
    while not has_ended and seconds <= limit:
        time.sleep(0.01 + seconds / 500)
        has_ended, seconds = process.poll() is not None, time.monotonic() - started
        text = candidate.read_bytes() if candidate.exists() else b""
        if not versions or text != versions[-1][1]:
            versions.append((seconds, text, calls.stat().st_size))
    if not has_ended:
        os.killpg(process.pid, signal.SIGKILL)
    history: list[list[float]] = []
    for at, text, tests in versions:
        # A file that was read while it was being written may be cut short.
        size = instructions(text) if text.rstrip().endswith(b"}") else None
        if size and (not history or size < history[-1][1]):
            history.append([round(at, 3), size, tests])
    return Run(seconds, not has_ended, history, calls.stat().st_size)


def cell(tool: str, run: Run | None) -> str:
    if run is None:
        return "not run"
    if tool in OURS:
        return f"{run.size()}: {run.seconds:.2f} s, {run.tests} tests"
    seconds, _, tests = run.history[-1]
    return f"{run.size()}: {seconds:.3g} s, {tests:,.0f} tests" + (f" (stopped at {run.seconds:.0f} s)" * run.stopped)


def print_table(results: dict[str, dict[str, Run]]) -> None:
    print("| Case |", " | ".join(OURS + PEERS), "| ours to the line deleter's size |")
    print("| --- " * (len(OURS + PEERS) + 2) + "|")
    for name, runs in results.items():
        ours, lines = runs.get(OURS[0]), runs.get("delete-lines")
        reached = ours.reached(lines.size()) if ours and lines else None
        cells = [cell(tool, runs.get(tool)) for tool in OURS + PEERS] + [f"{reached:.2f} s" if reached else ""]
        print(f"| `{name}` |", " | ".join(cells), "|")


def plot(name: str, runs: dict[str, Run], path: Path) -> None:
    figure, axes = importlib.import_module("matplotlib.pyplot").subplots(figsize=(7, 3.8), layout="constrained")
    for tool, run in runs.items():
        points = [point for point in run.history if point[0] > 0.02] or run.history
        times, sizes = [0.02, *(point[0] for point in points)], [run.history[0][1], *(point[1] for point in points)]
        axes.step([*times, run.seconds], [*sizes, run.size()], where="post", label=tool)
    axes.set(xscale="log", yscale="log", xlabel="seconds", ylabel="instructions", title=name)
    axes.legend(loc="upper right", fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, required=True, help="the folder with cases/ and peers/")
    parser.add_argument("--tools", nargs="*", choices=OURS + PEERS, default=OURS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--limit", type=float, default=420, help="seconds after which a peer is stopped")
    parser.add_argument("--plot", type=Path, help="draw the first case here")
    options = parser.parse_args()

    saved = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results = {name: {tool: Run(**run) for tool, run in runs.items()} for name, runs in saved.items()}
    for name in options.cases:
        for tool in options.tools:
            run = typical(tool, name, options.shared.resolve(), options.jobs, options.limit)
            results.setdefault(name, {})[tool] = run
            plain = {name: {tool: asdict(run) for tool, run in runs.items()} for name, runs in results.items()}
            RESULTS.write_text(json.dumps(plain) + "\n")
    print_table(results)
    if options.plot:
        plot(options.cases[0], results[options.cases[0]], options.plot)


if __name__ == "__main__":
    main()
