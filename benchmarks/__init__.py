"""The measurements of docs/internals/performance.md. Each has a `make` target."""
