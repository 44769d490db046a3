"""Teach and measure tasks that detect."""
