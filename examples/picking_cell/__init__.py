"""A simulated robot that empties a table and a bin, with the node as its eyes."""
