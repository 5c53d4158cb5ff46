"""Real parts for tests and benchmarks: Docker engines, network hosts, PostgreSQL and Chromium."""
