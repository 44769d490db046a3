# What ~/detect_objects replies, on a topic.
std_msgs/Header header  # the image's stamp, and the frame that the answer is in
Status status           # act on nothing but OK
string task
Detection[] detections  # best first
string modality         # rgbd, rgb, depth or hallucinated
Causes causes
string image_frame      # the image's frame_id, whatever frame the answer is in
bool has_support
Plane support           # the surface that most of the things stand on
sensor_msgs/RegionOfInterest roi  # where it looked; all zero: the whole image
