"""The types that cross between the controller and the host. Python 3.9, and no I/O."""
