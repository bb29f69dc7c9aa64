"""What happened in each run, kept in SQLite as it happens."""
