# The recipe of the shipped task `tabletop`; recipes/tabletop.py makes its frames.
extends: default
settings:
  # Pens are thin, so the picture is larger than other detectors'.
  inputs: {rgb: {size: [416, 320]}, depth: {size: [416, 320]}}
  epochs: 4
  batch_size: 8
  shrink: true
  keep_best: false
  frozen_stages: 1
  head: {rate: 1.5e-3}
  adapter: {rate: 2.0e-4}
  validation_share: 0.02
  augmentation: {min_area: 0.4, box_error: 0.08, flip: true, color: 0.35, blur: 0.1, depth_holes: 0}
