"""Teach a task, and measure it. Evaluation and recipes need no torch; the rest does."""
