"""Arrays with a limit, whose failed members are retried, both meanwhile and afterwards."""

import time
from collections import Counter, defaultdict

from jupyter_slots.client import SessionRequest
from jupyter_slots.core.arrays import format_indices, parse_indices
from jupyter_slots.core.views import Session
from tests.cluster.faults.workload import PATIENCE, SMALL, Workload

FAILURE = 3
# Index 0 fails once, and index 1 as often as the array says.
MEMBER = """
say() {{ echo $SLOTS_SESSION_ID $SLOTS_ARRAY_INDEX $1 >> {file}; }}
say began
sleep {seconds}
case $SLOTS_ARRAY_INDEX in 0) failures=1;; 1) failures={failures};; *) failures=0;; esac
[ $(grep -c " $SLOTS_ARRAY_INDEX began" {file}) -gt $failures ] && status=0 || status={failure}
say $status
exit $status
"""


class Arrays(Workload):
    def __init__(self, run):
        super().__init__(run)
        self._number = 0

    def step(self):
        self._number += 1
        name, size = f"array-{self._number}", self.chance.choice([4, 5])
        limit, retries = self.chance.choice([2, 3]), self.chance.choice([1, 1, 2])
        script = MEMBER.format(
            file=name,
            seconds=self.chance.choice([0.5, 2]),
            failures=self.chance.choice([0, 1, 2]),
            failure=FAILURE,
        )
        request = SessionRequest(
            kind="batch",
            name=name,
            argv=["sh", "-c", script],
            cwd=str(self.home),
            slots=SMALL,
            array={"indices": f"0-{size - 1}", "limit": limit},
        )
        array = self.insist(self.client.create_session, request)
        retried = Counter()  # how often each index had failed when a retry was asked for
        for _ in range(retries):
            array = self._follow(array, or_a_failure=self.chance.random() < 0.5)
            if array.array.failed:
                retried.update(parse_indices(array.array.failed_indices))
                array = self._retry(array)
        array = self._follow(array)
        members = self.listed(array_id=array.id)[::-1]
        self._check_members(array, members, retried)
        self._check_limit(array)
        self._check_counts(array, members, size)
        self.report.count("arrays")
        self.report.count("array members", len(members))
        self.run.calm.wait(self.chance.uniform(0, 10))

    def _follow(self, array, *, or_a_failure=False):
        """To its end. Each of its changes has PATIENCE."""
        deadline = time.monotonic() + PATIENCE
        while not (array.status.finished or (or_a_failure and array.array.failed)):
            before = array.version
            array = self.insist(self.client.session, array.id, after=before, wait=2)
            if array.array.running > array.array.limit:
                self.report.violation(f"{array.name} shows too many running: {array.array}")
            if array.version != before:
                deadline = time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise TimeoutError(f"{array.name} is stuck: {array.reason}")
        return array

    def _retry(self, array):
        """A request whose answer was lost is sent again, and must count once."""
        attempt = array.attempt + 1
        path, body = f"/sessions/{array.id}/retry", {"attempt": attempt}
        again = self.insist(self.client.call, "POST", path, Session, body)
        self.report.count("array retries")
        if again.attempt != attempt:
            self.report.violation(f"{array.name} is at attempt {again.attempt}, not {attempt}")
        return again

    def _check_members(self, array, members, retried):
        said, of_index = defaultdict(list), defaultdict(list)
        for id, _, what in self.written(array.name):
            said[id].append(what)
        for member in members:
            of_index[member.array_index].append(member)
            words = said.pop(member.id, [])
            if words == ["began", str(member.exit_code)]:
                continue
            if (
                self.faults.has_doomed(member)
                and member.exit_code != 0
                and words.count("began") < 2
            ):
                self.report.note("array members that died", member.reason)
            else:
                self.report.violation(f"{member.name} wrote {words}, and ended: {member.reason}")
        if said:
            self.report.violation(f"{array.name} ran members that it does not list: {dict(said)}")
        for index, runs in of_index.items():
            states = [str(member.state) for member in runs]
            if not retried[index] < len(runs) <= array.attempt + 1 or "succeeded" in states[:-1]:
                self.report.violation(
                    f"{array.name}[{index}] came to {states} in {array.attempt + 1} attempts"
                )

    def _check_limit(self, array):
        """By the order of the members' own lines. One that was killed counts only as it begins."""
        lines = self.written(array.name)
        ended, running = {id for id, _, what in lines if what != "began"}, set()
        for id, _, what in lines:
            if what == "began":
                running.add(id)
            if len(running) > array.array.limit:
                self.report.violation(f"{array.name} ran more than {array.array.limit} at once")
            if what != "began" or id not in ended:
                running.discard(id)

    def _check_counts(self, array, members, size):
        last = {member.array_index: str(member.state) for member in members}
        states = Counter(last.values())
        expected = {
            "total": size,
            "waiting": 0,
            "running": 0,
            "succeeded": states["succeeded"],
            "failed": size - states["succeeded"],
            "cancelled": 0,
            "failed_indices": format_indices(i for i in sorted(last) if last[i] == "failed"),
        }
        state = "failed" if expected["failed"] else "succeeded"
        if array.array.model_dump(include=set(expected)) != expected or array.state != state:
            self.report.violation(f"{array.name} {array.state} with {array.array}, after {last}")
