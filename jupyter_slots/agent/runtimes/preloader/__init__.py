"""The preloader, which imports ipykernel and chosen modules once, and forks each kernel from there.

These files are copied into a sandbox. They run in the kernel's own Python, of any version from 3.7,
so they use nothing else of ours.
"""
