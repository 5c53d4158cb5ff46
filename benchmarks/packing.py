"""How much of a cluster's GPUs each placement allocates, when requests never end."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu_trace import packing_workload, trace_parser
from jupyter_slots.scheduler import Pool, placement_names
from jupyter_slots.scheduler.simulator.replay import replay, write_placements
from jupyter_slots.scheduler.simulator.report import report

TARGETS = {
    "default": 96.0,
    "gpushare100": 87.5,
    "gpuspec33": 95.6,
    "cpu250": 95.3,
    "multigpu50": 97.4,
}


def allocation(trace: Path, mix: str, seed: int, placement: str, checker: Path | None) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        result = replay(packing_workload(trace, mix, seed, folder), Pool(placement=placement))
        if checker:
            files = [folder / f"{each}.csv" for each in ("agents", "requests", "placements")]
            write_placements(files[-1], result)
            subprocess.run([sys.executable, checker, *files], check=True, stdout=subprocess.DEVNULL)
        return report(result).allocated["gpu"]


def main() -> int:
    parser = trace_parser(__doc__)
    parser.add_argument("--placement", default=Pool().placement, choices=placement_names())
    parser.add_argument("--seeds", type=int, nargs="+", default=range(42, 52))
    parser.add_argument(
        "--checker", type=Path, help="a script to run on each agents, requests and placements file"
    )
    args = parser.parse_args()
    missed = False
    print("| Mix | GPUs allocated | Range | Target |\n|---|---|---|---|")
    for mix, target in TARGETS.items():
        each = [allocation(args.trace, mix, s, args.placement, args.checker) for s in args.seeds]
        mean = statistics.fmean(each)
        missed |= mean < target
        print(f"| {mix} | {mean:.2f}% | {min(each):.2f}-{max(each):.2f} | {target} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
