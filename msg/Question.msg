string task                       # a task's name; empty: the default task of `kind`
sensor_msgs/RegionOfInterest roi  # a tight box in colour pixels, or where to detect; all zero: the image
float32 min_score                 # 0: the task's own, which is at least 0.5
string box_task                   # an object or pose task to run on every detected box
string label                      # the only label that is wanted; empty: any
string kind                       # object, pose, scene or detect; empty: the named task's.
                                  # With detect, a pose task finds its meshes
bool outlines                     # give each detection its outline
uint8 views                       # for a scene: the last few different views together; 0: this one
bool masks                        # give each detection its own pixels
