"""What people read of a run. It all comes from the record."""
