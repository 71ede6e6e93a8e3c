"""Planning and launching the kernels whose templates are in `cuda/kernels/`."""
