"""A camera as four streams of messages, live or from a bag. Imports no ROS."""
