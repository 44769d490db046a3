"""Data that the shipped `object` task needs, and no data set has."""
