"""Measure a task on labelled data, through the code that answers requests."""
