"""The measurements of docs/internals/performance.md and results.md. Each has a `make` target."""
