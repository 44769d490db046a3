<?xml version="1.0"?>
<package format="3">
  <name>triathlon_ros</name>
  <version>0.6.0</version>
  <description>Detection, object class, object pose and scene class from RGB-D topics, on one shared ResNet-18.</description>
  <maintainer email="maintainers@triathlon-ros.invalid">triathlon_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>ament_cmake_python</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>

  <depend>builtin_interfaces</depend>
  <depend>geometry_msgs</depend>
  <depend>sensor_msgs</depend>
  <depend>std_msgs</depend>

  <!-- The Python libraries have no rosdep keys; requirements.txt lists them for pip. -->
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>lifecycle_msgs</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>
  <!-- Optional: rviz2 for rviz:=true, vision_msgs for vision_msgs:=true, and tf2_ros_py for
       target_frame and publish_tf. -->

  <test_depend>ament_cmake_pytest</test_depend>
  <test_depend>rosgraph_msgs</test_depend>

  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
