"""The process that offers one machine's devices and runs kernels there."""
