# The node and its launch file read their defaults and descriptions from here. To change some,
# copy this file, and pass it with params_file:=FILE.
/**:
  ros__parameters:
    # Names of shipped tasks, task files, or folders of them. A task is named after its file.
    tasks: [object, pose, scene, detect, tabletop, imagenet]
    # Where ~/load_task may read, besides the folders in `tasks`. A list, or "" for none.
    task_folders: ""
    # Where ~/teach keeps its views, which are loaded at the start. With "", it is triathlon/taught
    # in $ROS_HOME, or else in ~/.ros.
    teach_folder: ""
    # auto takes cuda if PyTorch sees a GPU, and otherwise cpu.
    device: auto
    # auto is int8 on a CPU for the tasks that validated it, and fp16 on a GPU. Or fp32, or int8.
    precision: auto
    # Megabytes for the streams kept ready on a CPU. 0 keeps all of up to twenty, and eleven of many.
    memory_budget: 0
    # true refuses where depth fails. With false, a task that can hallucinate depth answers on.
    require_depth: false
    # false uses depth even where it contradicts the picture, or the size of a known object.
    check_depth: true
    # The ResNet-18 weights. With "", they are fetched once and cached.
    backbone: ""
    # false leaves the node unconfigured, for a lifecycle manager.
    autostart: true

    # realsense, orbbec, zed, oak or azure_kinect sets the topics that aren't remapped.
    camera: ""
    # The namespace or name that the camera's driver was given, as in /front.
    camera_namespace: ""
    # For a camera on its side or upside down: 90, 180 or 270, the degrees to turn its picture
    # clockwise to set it upright. Boxes and poses stay in the camera's own pixels and frame.
    camera_rotation: 0
    # raw or compressed.
    color_transport: raw
    # raw, compressedDepth or compressed.
    depth_transport: raw
    # For depth that the driver can't align: [x, y, z, qx, qy, qz, qw], the pose of the depth
    # camera's optical frame in the colour camera's. With "", unaligned depth is refused.
    depth_to_color: ""

    # Seconds after its arrival that a frame may still be used.
    max_frame_age: 1.0
    # Seconds that a colour image and its depth may be apart.
    max_skew: 0.05
    # Seconds that a request with not_before waits for its frame.
    frame_timeout: 2.0
    # Like requests that may wait for the engine, and any that may wait for a frame. More get BUSY.
    max_requests: 16

    # The frame that poses and positions come in, through tf2, unless a request names another.
    # With "", the camera's optical frame.
    target_frame: ""
    # [x_min, y_min, z_min, x_max, y_max, z_max], in metres in the parameter target_frame: only
    # things in this box are found. With "", anywhere.
    workspace: ""
    # Seconds that an answer waits for its transform, before it is NO_TRANSFORM.
    transform_timeout: 1.0
    # true broadcasts each recognised pose on /tf, as NODE/TASK/LABEL, and what is tracked as
    # NODE/TASK/LABEL/id7. It needs tf2.
    publish_tf: false

    # Results a second on the topics, while someone subscribes. To track what moves, 10 or more.
    stream_rate: 2.0
    # Tasks to publish in place of their kinds' defaults. A list, or "" for none.
    stream_tasks: ""
    # [x, y, width, height] of what object and pose look at, until ~/roi says otherwise. With "",
    # the whole image, in which the meshes of the pose task are found and tracked.
    stream_box: ""
    # The only label that the streamed pose task looks for. With "", any.
    stream_label: ""
    # An object or pose task to run on each streamed detection. With "", none.
    stream_box_task: ""
    # [x, y, width, height] of where ~/detect and ~/tracked look. With "", the whole image.
    stream_roi: ""
    # true gives each streamed detection its own pixels, which ~/debug_image then shows.
    stream_masks: false
