"""What is on offer, trials and transactions. Knows no ADK and no model."""
