"""`scripts/soak`: a shift's worth of trouble, with every reply checked."""
