# The benchmark at a size that a CPU can train: smaller pictures, fewer epochs, higher rates.
settings:
  batch_size: 32
  head: {algorithm: adam, rate: 2.0e-3}
  norm: {algorithm: adam, rate: 1.0e-3}
  adapter: {algorithm: adam, rate: 3.0e-4}

overrides:
  - when: {kind: scene}
    set:
      inputs: {rgb: {size: [128, 96]}, depth: {size: [128, 96], encoding: plain}}
      epochs: 6
      augmentation: {min_area: 0.8, flip: true}
  - when: {kind: object}
    set:
      inputs: {rgb: {size: [64, 64]}, depth: {size: [64, 64], encoding: plain}}
      epochs: 3
      batch_size: 64
      augmentation: {min_area: 0.8, flip: true}
  - when: {kind: pose}
    set:
      inputs:
        rgb: {size: [64, 64], crop: square}
        depth: {size: [64, 64], crop: square, encoding: plain}
      epochs: 4
      batch_size: 64

  - when: {method: finetune}
    set: {adapter: {rate: 2.0e-4}}
  # These start far from having any effect: Piggyback's scores at 0.01, the others near zero.
  - when: {method: [piggyback, lora, series, parallel]}
    set: {adapter: {rate: 1.0e-3}}
