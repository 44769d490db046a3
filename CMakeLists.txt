cmake_minimum_required(VERSION 3.16)
project(triathlon_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  # It would export NumPy's headers, which CMake refuses when the venv is inside this folder.
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

# ament_python_install_package would collide with the package that the interfaces generate.
install(DIRECTORY triathlon_ros/ DESTINATION "${PYTHON_INSTALL_DIR}/${PROJECT_NAME}"
  PATTERN "__pycache__" EXCLUDE)
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)
install(FILES requirements.txt DESTINATION share/${PROJECT_NAME})
foreach(folder bin lib/${PROJECT_NAME})
  install(PROGRAMS scripts/triathlon scripts/triathlon_node scripts/triathlon_vision_relay
    DESTINATION ${folder})
endforeach()

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  foreach(suite ros training core)
    # Not run from the source folder, whose triathlon_ros has no msg or srv.
    # On a busy machine, torch's threads spend most of a tiny step waiting for each other.
    ament_add_pytest_test(${suite} test/${suite} ENV OMP_NUM_THREADS=1
      WORKING_DIRECTORY "${PROJECT_BINARY_DIR}" TIMEOUT 1200)
  endforeach()
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
