"""One seam for each graph library."""
