import pytest

from tests.cluster.faults.outputs import DEATH, GAP, find_problem
from tests.cluster.faults.run import run_faults

WORK = ("cells", "batch jobs", "sleeps", "recorded cells", "shells", "arrays", "array retries")


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("faults", "seed"), [(4, 1), pytest.param(40, 2, marks=pytest.mark.slow)])
def test_nothing_is_lost_or_granted_twice_whatever_is_killed(network, short_tmp, faults, seed):
    report = run_faults(network, short_tmp, faults, seed, hurried=faults < 10)
    assert report.violations == []
    assert [what for what in (*WORK, "looks at the engines") if not report.counts[what]] == []


@pytest.mark.parametrize("shown", [[0, 1, 2], [0, GAP, 2], [GAP], [0, GAP, DEATH], [0, GAP, 1, 2]])
def test_a_record_may_lack_lines_where_it_has_a_mark(shown):
    assert find_problem(shown, 3) is None


@pytest.mark.parametrize(
    "shown", [[], [0, 1], [1, 2], [0, 2, GAP], [0, 1, GAP, 1, 2], [0, 2, 1], [0, 1, 2, "other"]]
)
def test_any_other_record_is_a_violation(shown):
    assert find_problem(shown, 3)
