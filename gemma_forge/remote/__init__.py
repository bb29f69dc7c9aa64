"""The host being hardened: reaching it, probing it, and the way back."""
