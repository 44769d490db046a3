# How the shipped `object` is trained. docs/recipes.md has the trials behind it.
extends: default
settings:
  inputs: {rgb: {context: 1.25}}
  epochs: 14
  small_epochs: 0.55
  frozen_stages: 1
  strangers: 0.085
  ruined: 0.12
  patterns: 0.35
  validation_share: 0.08
  min_score: 0.7
  augmentation: {no_context: 0.14, restage: 0.85, poor_camera: 0.15, grey: 0.05}
  teacher:
    {model: facebook/dinov2-base, views: null, weight: 6, map_ratio: 3, label_weight: 1,
     in_boxes: 0.2}
overrides:
  - when: {modality: depth}
    set:
      epochs: 11
      small_epochs: 0
      frozen_stages: 0
      strangers: 0.06
      ruined: 0
      patterns: 0
      augmentation: {no_context: 0.06}
      teacher: {weight: 3, map_ratio: 0.5, label_weight: 0, in_boxes: 1}
