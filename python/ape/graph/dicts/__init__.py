"""DAGs as plain dicts: ordering, splitting and merging them, and rewriting them for a GPU."""
