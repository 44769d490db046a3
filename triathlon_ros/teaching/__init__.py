"""Tasks that are made in seconds, with no training."""
