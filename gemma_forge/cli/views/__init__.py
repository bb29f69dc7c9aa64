"""What a person sees on the terminal, in one module for each subject. `display` shows a run."""
