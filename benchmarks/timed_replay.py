"""The default placement against best-fit, with work that arrives, waits and ends."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_trace import timed_workload, trace_parser
from jupyter_slots.scheduler import Pool
from jupyter_slots.scheduler.simulator.replay import replay
from jupyter_slots.scheduler.simulator.report import Report, report

PLACEMENTS = Pool().placement, "best-fit"


def figures(each: Report) -> tuple[float, float, float]:
    return each.allocated_during_arrivals["gpu"], each.multi_gpu.p95 / 3600, each.overall.mean / 60


def main() -> int:
    parser = trace_parser(__doc__)
    parser.add_argument("--mix", default="default", help="a pod list that has durations")
    parser.add_argument("--days", type=float, default=3, help="how long requests keep arriving")
    parser.add_argument("--loads", type=float, nargs="+", default=[0.9, 1.1])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    args = parser.parse_args()
    worse = False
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
        worse |= ours[0] < theirs[0] or ours[1] > theirs[1]
    return int(worse)


def show(load: float, seed: object, ours: tuple[float, ...], theirs: tuple[float, ...]) -> None:
    cells = " | ".join(f"{a:.1f} / {b:.1f}" for a, b in zip(ours, theirs, strict=True))
    print(f"| {load:.0%} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
