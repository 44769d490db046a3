"""The sections of `triathlon speed` that need a node."""
