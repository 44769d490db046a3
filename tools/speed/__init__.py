"""What `triathlon speed` measures. Only ratios within one run mean much."""
