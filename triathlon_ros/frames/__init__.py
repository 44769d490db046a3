"""Camera frames: decoding, pairing, cropping and encoding. Imports neither torch nor ROS."""
