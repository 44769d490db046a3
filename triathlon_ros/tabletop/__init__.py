"""Whatever stands on a table or a shelf, with its extent."""
