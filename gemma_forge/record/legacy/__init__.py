"""Open what older releases have stored in the record. Nothing else knows their formats."""
