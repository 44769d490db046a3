"""Mesh files, and pictures that no camera took: ray-cast meshes, and pasted clutter."""
