"""A reader for each format of mesh file."""
