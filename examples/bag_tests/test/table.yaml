# Expected answers, for: triathlon replay table.mcap --expect table.yaml
# The bag is rendered: the tugboat stands among six other things, and is then taken away.
options: --tasks tugboat tabletop --find
bag_frames: 2
tolerance: {metres: 0.02, degrees: 10}
expect:
  - task: tugboat
    frames: 0
    detections:
      - label: tugboat
        follow_up: {origin: [-0.001, 0.033, 0.705], orientation: [0.275, 0.851, -0.425, 0.141]}
  - {task: tugboat, frames: 1, count: 0}
  - task: tabletop
    frames: 1
    count: 6-7  # it may give a thing as two
    detections:
      - {position: [-0.195, 0.021, 0.614]}  # the mug
