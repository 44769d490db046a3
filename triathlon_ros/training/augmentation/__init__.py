"""What changes a sample from one epoch to the next, and makes examples of "none" from it."""
