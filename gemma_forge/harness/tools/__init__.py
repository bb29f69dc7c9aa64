"""What the agents can call. Each docstring here is sent to the model, so keep it short."""
