"""Work on two hosts while processes are killed and cables pulled, and check what must hold.

`run.py` starts the workloads, each of which has a file with its checks, and `injector.py` does the
harm. The seed fixes the faults and their timing, though not what the site is doing at each moment.
"""
