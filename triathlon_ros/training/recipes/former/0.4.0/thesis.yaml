# The thesis's recipe, without the faults of its code. docs/benchmark.md lists the differences.
settings:
  inputs:
    rgb: {size: [224, 224]}
    depth: {size: [224, 224], encoding: plain}
  epochs: 30
  cut_rates_after: 0.6666  # 20 epochs of 30
  batch_size: 32
  # The text gives a weight decay of 5e-6; the published runs used the code's.
  head: &sgd {algorithm: sgd, rate: 5.0e-3, weight_decay: 5.0e-5}
  norm: *sgd
  adapter: *sgd
  rotation_form: quaternion

overrides:
  - when: {modality: rgbd}
    set: {epochs: 60, cut_rates_after: 0.75}

  - when: {kind: object}
    set: {augmentation: {min_area: 0.8}}
  - when: {kind: scene}
    set: {augmentation: {min_area: 0.8, flip: true}}

  # lora isn't in the thesis; it gets the optimiser of the methods of its size.
  - when: {method: [piggyback, bat, bat_simple, lora]}
    set:
      norm: {algorithm: adam, rate: 1.0e-5}
      adapter: {algorithm: adam, rate: 1.0e-5}
  - when: {method: piggyback, kind: [pose, scene]}
    set:
      norm: {rate: 1.0e-4}
      adapter: {rate: 1.0e-4}
