"""Simulated RGB-D scenes with instance masks and poses, for training and testing."""
