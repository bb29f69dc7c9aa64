"""Evidence and rollout, from the record alone."""
