"""For developers, and not installed: the demo, the soak, and the harness that tests share."""
