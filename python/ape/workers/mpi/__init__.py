"""Starting or joining an MPI job, and moving values between its ranks."""
