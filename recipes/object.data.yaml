# What the shipped `object` learns from. scripts/train_shipped sets the two variables.
origin: >-
  NYU Depth V2 (Silberman et al., 2012), with more boxes model-labelled by DETR (Carion et al.,
  2020); HOTS (Tziafas and Kasaei); Office-31 (Saenko et al., 2010); Caltech-101 (Fei-Fei et al.,
  2004); Grocery Store (Klasson et al., 2019); Tiny ImageNet; COCO (Lin et al., 2014); MiniPlaces
  (Zhou et al., 2017); renderings of YCB's meshes (Calli et al., 2015) and of made-up ones; and the
  features of DINOv2 (Oquab et al., 2023).
terms: >-
  These are research data sets, as is the backbone's ImageNet. The copies used came without licence
  texts. Check each set's terms before commercial use.

sets:
  - path: $TRIATHLON_DATA/nyuv2
    repeat: 1.7
  - path: $TRIATHLON_DATA/household
    unknown: [fork, knife]  # too few pictures to be trusted
  - path: $TRIATHLON_DATA/strangers
    unknown: ['*']
    repeat: 0.8
  # One table and one or two things of each kind, so they would flatter validation.
  - path: $TRIATHLON_DATA/tabletop
    auxiliary: true
    repeat: 1.5
    rename:
      book_*: book
      can_*: can
      pringles_*: can
      cup_*: cup
      juice_box_*: carton
      milk_*: carton
      marker_*: pen
      pen_*: pen
      mouse_*: mouse
      plate_*: plate
      scissors_*: scissors
      spoon_*: spoon
    unknown: [fork_*, knife, peach]
  - path: $TRIATHLON_WORK/rendered
    auxiliary: true
    repeat: 0.5
    rename:
      '*_can': can
      '*_box': box
      mustard_bottle: bottle
      bleach_cleanser: bottle
      mug: cup
      large_marker: pen
    unknown: [power_drill, '*_clamp', wood_block, foam_brick]
    leave_out: [pitcher_base]
  - path: $TRIATHLON_WORK/found
    auxiliary: true
    repeat: 0.6
    rename:  # Its books are mostly shelves of them.
      {backpack: backpack, bottle: bottle, bowl: bowl, cup: cup, keyboard: keyboard,
       laptop: laptop, remote: remote_control, teddy bear: soft_toy}
    unknown: [clock, microwave, oven, person, potted plant, refrigerator, toaster]
    leave_out: ['*']

# Metres of the longer side of a box. They leave room for a loose box, and for a part that is hidden.
sizes:
  apple: [0.04, 0.3]
  backpack: [0.2, 1.0]
  ball: [0.025, 0.9]
  banana: [0.06, 0.45]
  bathtub: [0.4, 4.0]
  bed: [0.3, 6.0]
  book: [0.07, 0.9]
  bookshelf: [0.35, 9.0]
  bottle: [0.05, 0.65]
  bowl: [0.06, 0.6]
  box: [0.05, 2.0]
  bucket: [0.12, 0.8]
  calculator: [0.06, 0.4]
  camera: [0.05, 0.45]
  can: [0.045, 0.36]
  candle: [0.025, 0.6]
  carton: [0.06, 0.45]
  chair: [0.18, 2.5]
  counter: [0.25, 8.0]
  cup: [0.04, 0.3]
  desk: [0.27, 5.0]
  desk_phone: [0.11, 0.6]
  door: [0.38, 5.0]
  dresser: [0.35, 4.0]
  garbage_bin: [0.2, 1.8]
  glasses: [0.06, 0.32]
  headphones: [0.06, 0.5]
  helmet: [0.15, 0.6]
  keyboard: [0.15, 0.9]
  lamp: [0.15, 3.0]
  laptop: [0.18, 0.85]
  lemon: [0.035, 0.3]
  mobile_phone: [0.05, 0.3]
  monitor: [0.2, 1.4]
  mouse: [0.04, 0.25]
  night_stand: [0.25, 1.8]
  orange: [0.04, 0.3]
  pan: [0.13, 0.9]
  pear: [0.04, 0.3]
  pen: [0.04, 0.3]
  pepper: [0.04, 0.3]
  pillow: [0.18, 1.8]
  plate: [0.1, 0.6]
  potato: [0.03, 0.3]
  printer: [0.2, 1.8]
  remote_control: [0.05, 0.4]
  scissors: [0.06, 0.4]
  shoe: [0.09, 0.65]
  sink: [0.22, 2.0]
  sock: [0.06, 0.7]
  sofa: [0.32, 6.0]
  soft_toy: [0.06, 1.3]
  speaker: [0.05, 1.6]
  spoon: [0.06, 0.5]
  stapler: [0.045, 0.35]
  table: [0.22, 6.0]
  tape_dispenser: [0.05, 0.4]
  teapot: [0.1, 0.5]
  television: [0.28, 2.8]
  toilet: [0.3, 1.6]
  tomato: [0.02, 0.3]
  watch: [0.025, 0.35]
  wrench: [0.06, 0.7]
