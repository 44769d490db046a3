"""A frame's geometry: its point cloud, its planes, and the extents of what stands on them."""
