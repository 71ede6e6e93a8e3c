"""Graph files that `ape.load_graph` knows by name."""
