"""How the shipped weights are made. scripts/train_shipped runs these; they are not installed."""
