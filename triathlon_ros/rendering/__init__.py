"""Pictures that no camera took: ray-cast meshes, and drawn clutter."""
