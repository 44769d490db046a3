# How the shipped `scene` is trained. docs/recipes.md has the trials behind it.
extends: default
settings:
  epochs: 21
  batch_size: 32
  frozen_stages: 1
  label_smoothing: 0.05
  strangers: 0.13
  close_ups: 0.5
  ruined: 0.3
  patterns: 0.75
  validation_share: 0.08
  min_score: 0.55
  augmentation: {min_area: 0.22, grey: 0.05}
  teacher: {model: facebook/dinov2-base, weight: 6, label_weight: 1}
overrides:
  - when: {modality: depth}
    set: {epochs: 12, batch_size: 16, ruined: 0, patterns: 0}
