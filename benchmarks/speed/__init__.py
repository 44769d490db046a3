"""The measurements in docs/speed.md. `scripts/speed` runs them."""
