"""The tests that every runtime must pass, with pods."""

import pytest

from tests.agent import test_contract as contract

pytestmark = pytest.mark.kubernetes

NOT_FOR_PODS = {
    # A pod has a CPU quota and no cores of its own. test_pods.py counts its threads.
    "test_libraries_see_one_thread_for_one_cpu_or_less",
    # The cluster's scheduler keeps the books. test_pods.py has a session that finds no room.
    "test_memory_is_not_granted_twice_and_returns_at_the_end",
    # A pod's sockets are not under the agent's state folder.
    "test_sockets_are_reached_under_a_long_state_folder",
}
_TESTS = {name: test for name, test in vars(contract).items() if name.startswith("test_")}
assert _TESTS.keys() > NOT_FOR_PODS
globals().update({name: test for name, test in _TESTS.items() if name not in NOT_FOR_PODS})
