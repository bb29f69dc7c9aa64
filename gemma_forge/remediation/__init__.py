"""The operations that the agents and the no-model loop share. Knows no ADK and no model."""
