"""The Triton backend: one file for each operator, with its kernels, launchers and autograd rule."""
