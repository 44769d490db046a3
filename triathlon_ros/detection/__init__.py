"""Labelled boxes from a trained detector, with their positions."""
