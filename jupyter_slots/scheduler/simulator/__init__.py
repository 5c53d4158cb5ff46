"""Replays workloads on the scheduler that the manager runs."""
