# What `triathlon train` uses. docs/tasks.md says where a shipped task differs.
# docs/recipes.md explains each setting.
settings:
  batch_size: 32
  min_steps: 100
  head: {algorithm: adam, rate: 2.0e-3}
  norm: {algorithm: adam, rate: 1.0e-3}
  adapter: {algorithm: adam, rate: 3.0e-4}
  fusion: late
  unfamiliar_share: 0.02

overrides:
  - when: {kind: scene}
    set:
      inputs:
        rgb: {size: [224, 160]}
        depth: {size: [160, 128], encoding: plain}
      epochs: 40
      batch_size: 16
      shrink: true
      label_smoothing: 0.1
      strangers: 0.1
      close_ups: 0.7
      validation_share: 0.12
      augmentation: {min_area: 0.2, flip: true, color: 0.4, blur: 0.1, depth_holes: 0.5}
      teacher: {model: facebook/dinov2-small, size: [308, 224], weight: 6}

  - when: {kind: object}
    set:
      inputs:
        rgb: {size: [128, 128], context: 1.15}
        depth: {size: [80, 80], context: 1.5, encoding: plain}
      epochs: 12
      batch_size: 48
      label_smoothing: 0.1
      strangers: 0.1
      augmentation:
        {box_error: 0.12, flip: true, no_context: 0.06, color: 0.4, blur: 0.1, depth_holes: 0.5}
      teacher: {model: facebook/dinov2-small, size: [126, 126], views: 6, weight: 3}

  - when: {kind: pose}
    set:
      inputs:
        rgb: {size: [96, 96], crop: square, context: 1.2}
        depth: {size: [96, 96], crop: square, context: 1.2, encoding: normals}
      epochs: 46
      batch_size: 48
      fusion: joint
      rotation_weight: 3
      strangers: 0.12
      validation_share: 0.07
      calibration_views: 4
      # Validation shares its light with training; elsewhere, the bound holds less often.
      error_coverage: 0.95
      augmentation:
        box_error: 0.14
        roll: 20
        any_roll: 0.12
        new_background: 0.8
        occlusion: 0.3
        color: 0.4
        blur: 0.25
        depth_holes: 0.5

  - when: {kind: detect}
    set:
      inputs:
        rgb: {size: [352, 256], crop: fit}
        depth: {size: [352, 256], crop: fit, encoding: plain}
      epochs: 18
      batch_size: 8
      min_steps: 300
      frozen_stages: 1
      head: {rate: 1.0e-3}
      unfamiliar_share: 0
      augmentation: {min_area: 0.6, box_error: 0.15, flip: true, color: 0.3, depth_holes: 0.3}
      # The colour stream's first stage can stay frozen, which is quicker.
      hallucination: {start: rgb}

  # A folder of photos is small, and shows nothing around its objects.
  - when: {data: photos}
    set:
      epochs: 12
      batch_size: 32
      adapter: {rate: 1.0e-4}
      validation_share: 0.2
  - when: {data: photos, kind: object}
    set:
      inputs: {rgb: {size: [112, 112], context: 1}, depth: {size: [64, 64], context: 1}}
      augmentation: {min_area: 0.5, box_error: 0, no_context: 0}
      teacher: {views: 3}
  - when: {data: photos, kind: scene}
    set:
      inputs: {rgb: {size: [192, 128]}, depth: {size: [96, 64]}}
      teacher: {size: [252, 196]}
      epochs: 8
      batch_size: 16
      frozen_stages: 1
      adapter: {rate: 3.0e-4}

  # Frozen early layers keep to what real pictures look like.
  - when: {data: meshes}
    set:
      inputs: {rgb: {size: [64, 64]}, depth: {size: [64, 64]}}
      epochs: 10
      min_steps: 400
      batch_size: 56
      frozen_stages: 1
      adapter: {rate: 4.0e-4}
      strangers: 0.08
      validation_share: 0.04
      error_coverage: 0.9
      augmentation:
        {box_error: 0.1, roll: 30, any_roll: 0.08, new_background: 0.5, no_context: 0.05,
         occlusion: 0.15, blur: 0.15}
