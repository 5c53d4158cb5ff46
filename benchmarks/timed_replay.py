"""The default placement against best-fit, with work that arrives, waits and ends."""

import math
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu_trace import timed_workload, trace_parser
from jupyter_slots.scheduler import Pool
from jupyter_slots.scheduler.simulator.replay import replay
from jupyter_slots.scheduler.simulator.report import Report, report

PLACEMENTS = Pool().placement, "best-fit"
MOST_WAIT_RATIO = 1.0
"""The target for the ratio of the mean waits, each averaged over the seeds, at `TARGET_LOAD`."""
TARGET_LOAD = 1.1

Figures = tuple[float, float, float]


def figures(each: Report) -> Figures:
    return each.allocated_during_arrivals["gpu"], each.multi_gpu.p95 / 3600, each.overall.mean / 60


def main() -> int:
    parser = trace_parser(__doc__)
    parser.add_argument("--mix", default="default", help="a pod list that has durations")
    parser.add_argument("--days", type=float, default=3, help="how long requests keep arriving")
    parser.add_argument("--loads", type=float, nargs="+", default=[0.9, 1.1])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    args = parser.parse_args()
    worse, verdicts = False, []
    print(f"Each cell is {' / '.join(PLACEMENTS)}.\n")
    print("| Load | Seed | GPU utilisation (%) | Multi-GPU wait, p95 (h) | Mean wait (min) |")
    print("|---|---|---|---|---|")
    for load in args.loads:
        rows = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                work = timed_workload(args.trace, args.mix, seed, load, args.days, Path(folder))
            ours, theirs = (figures(report(replay(work, Pool(placement=p)))) for p in PLACEMENTS)
            rows.append((ours, theirs))
            show(load, seed, ours, theirs)
        ours, theirs = (
            tuple(map(statistics.fmean, zip(*side, strict=True)))
            for side in zip(*rows, strict=True)
        )
        show(load, "mean", ours, theirs)
        if ours[0] < theirs[0] or ours[1] > theirs[1]:
            worse = True
            verdicts.append(f"At {load:.0%} load, {PLACEMENTS[1]} leads in utilisation or p95.")
        verdict = f"Mean wait at {load:.0%} load: {wait_ratios(ours[2], theirs[2], rows)}."
        if load == TARGET_LOAD:
            missed = ours[2] > MOST_WAIT_RATIO * theirs[2]
            verdict += f" The target of {MOST_WAIT_RATIO}x is {'missed' if missed else 'met'}."
            worse |= missed
        verdicts.append(verdict)
    print("", *verdicts, sep="\n")
    return int(worse)


def wait_ratios(ours: float, theirs: float, rows: Sequence[tuple[Figures, Figures]]) -> str:
    each = [ratio(a[2], b[2]) for a, b in rows]
    return f"{ratio(ours, theirs):.2f}x {PLACEMENTS[1]}'s ({min(each):.2f}-{max(each):.2f} by seed)"


def ratio(ours: float, theirs: float) -> float:
    """At a light load, nobody waits."""
    return ours / theirs if theirs else math.inf if ours else 1


def show(load: float, seed: object, ours: tuple[float, ...], theirs: tuple[float, ...]) -> None:
    cells = " | ".join(f"{a:.1f} / {b:.1f}" for a, b in zip(ours, theirs, strict=True))
    print(f"| {load:.0%} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
