# The benchmark at a size that a CPU can train: smaller pictures, fewer epochs, other rates.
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

  # The rates that validated best in rgb. docs/benchmark.md says how they were tried.
  - {when: {method: frozen, kind: [object, scene]}, set: {head: {rate: 3.0e-3}}}
  - {when: {method: frozen, kind: pose}, set: {head: {rate: 1.0e-2}}}
  - {when: {method: finetune, kind: object}, set: {adapter: {rate: 3.0e-4}}}
  - {when: {method: finetune, kind: pose}, set: {adapter: {rate: 1.0e-3}}}
  - {when: {method: finetune, kind: scene}, set: {adapter: {rate: 3.0e-5}}}
  - {when: {method: piggyback}, set: {adapter: {rate: 1.0e-3}}}
  - {when: {method: bat, kind: [object, pose]}, set: {adapter: {rate: 1.0e-3}}}
  - {when: {method: bat, kind: scene}, set: {adapter: {rate: 3.0e-6}}}
  - {when: {method: bat_simple, kind: [object, pose]}, set: {adapter: {rate: 1.0e-3}}}
  - {when: {method: bat_simple, kind: scene}, set: {adapter: {rate: 3.0e-5}}}
  - {when: {method: series}, set: {adapter: {rate: 3.0e-4}}}
  - {when: {method: parallel, kind: object}, set: {adapter: {rate: 1.0e-3}}}
  - {when: {method: parallel, kind: pose}, set: {adapter: {rate: 3.0e-3}}}
  - {when: {method: parallel, kind: scene}, set: {adapter: {rate: 1.0e-4}}}
  - {when: {method: lora, kind: [object, pose]}, set: {adapter: {rate: 3.0e-3}}}
  - {when: {method: lora, kind: scene}, set: {adapter: {rate: 1.0e-3}}}
