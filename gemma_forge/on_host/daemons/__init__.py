"""The host's settings as their programs read them. One reader for each program. Changes nothing."""
