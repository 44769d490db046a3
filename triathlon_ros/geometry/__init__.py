"""Known shapes, and their poses in a depth image."""
