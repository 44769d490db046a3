"""What the three test suites share."""
