"""One package for each graph library, and the registry through which graph files find theirs."""
