<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's default shared-memory segment, 512 KB, is smaller than one image, so the node
  takes images over UDP. With FASTDDS_DEFAULT_PROFILES_FILE set to this file for both the camera's
  driver and the node, they use a larger segment instead, whatever the kernel's limit on sockets.
  Before Kilted, the variable is FASTRTPS_DEFAULT_PROFILES_FILE.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>images</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <!-- Added to the built-in transports, so that what reaches the network stays as it was. -->
      <userTransports>
        <transport_id>images</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
