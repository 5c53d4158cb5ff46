"""Slots, sizes, requests, statuses, errors and wire messages. Imports nothing else of ours."""
