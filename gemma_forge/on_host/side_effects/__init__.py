"""What a fix moved beside what its rule demands. Changes nothing. See docs/safety.md."""
