"""The places where kernels run, behind one contract."""
