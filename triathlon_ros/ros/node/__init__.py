"""The lifecycle node: its services, topics, parameters and diagnostics."""
