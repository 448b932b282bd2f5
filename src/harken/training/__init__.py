"""The training loop that all families share, and the contents of a run folder."""
