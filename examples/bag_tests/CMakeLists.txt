cmake_minimum_required(VERSION 3.16)
project(bag_tests NONE)

find_package(ament_cmake REQUIRED)

if(BUILD_TESTING)
  find_package(ament_cmake_test REQUIRED)
  # One for each bag. Its file was written by this, and then shortened:
  #   triathlon replay table.mcap --tasks tugboat tabletop --find --write table.yaml
  ament_add_test(table
    COMMAND triathlon replay table.mcap --expect table.yaml
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/test"
    GENERATE_RESULT_FOR_RETURN_CODE_ZERO
    TIMEOUT 300)
endif()

ament_package()
