"""What the site decides, read from its files."""
