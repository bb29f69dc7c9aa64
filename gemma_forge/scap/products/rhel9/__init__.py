"""What is true of RHEL 9 and its rebuilds alone."""
