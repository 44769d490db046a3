# One answer on a topic. The fields are those of the services' replies.
std_msgs/Header header                # of the image that was used
Status status                         # act on nothing but OK
string task
sensor_msgs/RegionOfInterest roi      # the box that was looked at; all zero: the whole image
Hypothesis[] hypotheses               # best first
string modality                       # rgbd, rgb, depth or hallucinated
geometry_msgs/Quaternion orientation  # this and the next four are for a pose
float32 orientation_error
bool has_position
geometry_msgs/Point position
bool has_orientation
Causes causes
