"""After the last epoch: heads, calibration, clusters and int8 scales."""
