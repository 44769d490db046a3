# One answer on a topic. The fields are those of the services' replies.
std_msgs/Header header                # the image's stamp, and the frame that the answer is in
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
bool has_pose                         # the mesh was fitted to depth; the next three are set only then
geometry_msgs/Pose pose               # of the mesh's own origin and axes, in the header's frame
float32 position_error                # metres; 90% of origins are closer than this
float32 fit                           # 0 to 1: the share of the surface in view that depth confirms
bool task_has_meshes                  # without any, has_pose is never true
geometry_msgs/Point mesh_center       # of the box around the mesh, in the mesh's own frame
geometry_msgs/Vector3 mesh_size       # that box's sides in metres; all zero if the label has no mesh
string image_frame                    # the image's frame_id, whatever frame the answer is in
