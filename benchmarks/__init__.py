"""The measurements of docs/performance.md. Each has a `make` target."""
