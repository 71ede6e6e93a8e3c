"""Operations on device arrays, each of which allocates its result and launches ape's kernels."""
