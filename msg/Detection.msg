string label
float32 score                     # calibrated probability that the label is right and the box fits
sensor_msgs/RegionOfInterest roi  # in colour pixels, inside the image
bool has_position
geometry_msgs/Point position      # the visible surface's middle; metres, in the header's frame
Result[<=1] follow_up             # box_task's answer about this box, with a status of its own
bool has_extent
Extent extent
bool has_support
Plane support                     # what this thing stands on
geometry_msgs/Polygon outline     # in colour pixels, with z zero; only if it was asked for
uint32 id                         # on a topic, the same for a thing from frame to frame; 0 in a reply
sensor_msgs/Image mask            # mono8, of the roi's size: 255 on its own pixels; only if asked for
bool has_visible
float32 visible                   # 0 to 1: the share of it that nothing hides
float32[] points                  # x y z of up to 500 that depth measures on the mask; only with that
