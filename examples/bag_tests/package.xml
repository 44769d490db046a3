<?xml version="1.0"?>
<package format="3">
  <name>bag_tests</name>
  <version>0.1.0</version>
  <description>An example to copy: a recorded bag as a test of a robot's perception.</description>
  <maintainer email="maintainers@triathlon-ros.invalid">triathlon_ros maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>

  <test_depend>ament_cmake_test</test_depend>
  <test_depend>triathlon_ros</test_depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
