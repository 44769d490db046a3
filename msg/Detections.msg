# What ~/detect_objects replies, on a topic.
std_msgs/Header header  # of the image that was used
Status status           # act on nothing but OK
string task
Detection[] detections  # best first
string modality         # rgbd, rgb, depth or hallucinated
Causes causes
