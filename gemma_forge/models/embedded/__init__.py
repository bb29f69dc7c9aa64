"""The llama.cpp server that runs when no model server is named."""
