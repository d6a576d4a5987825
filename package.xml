<?xml version="1.0"?>
<package format="3">
  <name>steadyframe</name>
  <version>0.1.0</version>
  <description>A camera node that holds each frame against a deadline, and explains a late one</description>
  <maintainer email="root@localhost.localdomain">steadyframe developers</maintainer>
  <license>MIT</license>
  <license>Apache-2.0</license>

  <!-- The build also needs Rust 1.89 or later, which no ROS distribution's system has. -->
  <build_depend>libclang-dev</build_depend>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
