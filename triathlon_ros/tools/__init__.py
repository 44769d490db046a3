"""The demo, the soak and the timings. Only their command-line verbs import these."""
