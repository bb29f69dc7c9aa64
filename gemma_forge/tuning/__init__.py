"""Ask a model about recorded situations again. Nothing here reaches a host."""
