"""`scripts/demo`: the real node, real frames, and a picture of its answers."""
