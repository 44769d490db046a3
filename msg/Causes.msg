# What status.message says of an answer, cause by cause. Each is empty where it doesn't apply.
string refusal         # why the status is UNRECOGNIZED
string depth_fault     # why depth was hallucinated
string position_fault  # why a position is missing, or a detection's extent or support
string left_out        # what the roi, the workspace or the ignore mask keeps out of the answer
