# What the shipped `scene` learns from. scripts/train_shipped sets the variables.
origin: >-
  NYU Depth V2 (Silberman et al., 2012); MiniPlaces (Zhou et al., 2017);
  tables pasted together like those of the task 'tabletop'; and the features of DINOv2 (Oquab et al.,
  2023). It began as the task 'detect', and that as 'object'. Those tasks name more sources.
terms: >-
  These are research data sets, as is the backbone's ImageNet. The copies used came without licence
  texts. Check each set's terms before commercial use.

sets:
  - path: $TRIATHLON_DATA/nyuv2
    repeat: 4
  - path: $TRIATHLON_DATA/rooms
    repeat: 0.6
    rename:
      {conference_room: other, laundromat: other, lobby: other, staircase: other, supermarket: other}
  - path: $TRIATHLON_DATA/strangers
    unknown: [outdoors]
    leave_out: [things]
    repeat: 1.3
  # From colour alone, a crowded desk would pass for a bookstore.
  - path: $TRIATHLON_WORK/tables
    unknown: [table]
