"""The RGB-D Triathlon (Cermelli, 2018): its grid of runs, its scores and its report."""
