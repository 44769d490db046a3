uint8 OK=0
uint8 UNRECOGNIZED=1    # answered, but none of the task's classes fits, whatever the best score
uint8 NO_FRAME=2        # nothing received yet, or nothing after not_before in time
uint8 STALE_FRAME=3     # the camera stopped
uint8 BAD_REQUEST=4
uint8 UNKNOWN_TASK=5
uint8 BUSY=6
uint8 NOT_ACTIVE=7
uint8 FAILED=8
uint8 BAD_FRAME=9       # the camera sent something unusable: corrupt, unaligned, uncalibrated
uint8 NO_TRANSFORM=10   # tf2 can't take the answer to target_frame at the image's time
uint8 code
string message          # the cause and what to do about it
