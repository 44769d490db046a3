"""Camera frames: decoding, checks, cropping and encoding. Imports neither torch nor ROS."""
