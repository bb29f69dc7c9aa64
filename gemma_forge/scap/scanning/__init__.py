"""Run OpenSCAP on the target and read its results. Begin with `scanner`."""
