"""A bag as a regression test: the answers that it should give, and how a run differs."""
