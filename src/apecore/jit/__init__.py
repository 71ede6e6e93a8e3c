"""Generating, compiling and launching kernels from the templates in `cuda/kernels/`."""
