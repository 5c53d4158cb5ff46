"""The manager: the lifecycle of sessions and agents, on one thread, over the store."""
