# The answer to one Question. The fields are those of the single services' replies.
std_msgs/Header header                # of the image that was used
Status status                         # act on nothing but OK
string task
sensor_msgs/RegionOfInterest roi      # the box that was asked about; all zero: the whole image
Hypothesis[] hypotheses               # best first; none from a task that detects
Detection[] detections                # best first; only from a task that detects
string modality                       # rgbd, rgb, depth or hallucinated
bool has_orientation                  # this and the next four are for a pose
geometry_msgs/Quaternion orientation  # unit; object frame to camera optical frame
float32 orientation_error             # radians; 90% of answers are closer than this
bool has_position
geometry_msgs/Point position          # the visible surface's middle; metres, camera optical frame
Causes causes
