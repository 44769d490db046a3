"""Tasks: their files, their folding onto the backbone, and their answers. No torch, no ROS."""
