"""The dead letters: each with its cause, its state and who did what."""
