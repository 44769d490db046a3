"""Imitations of what a camera gives."""
