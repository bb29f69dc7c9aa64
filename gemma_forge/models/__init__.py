"""Model servers and the ADK adapter for them. Knows nothing of the STIG."""
