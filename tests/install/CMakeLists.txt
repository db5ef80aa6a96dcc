# A user's project, built against an installed Braze.
cmake_minimum_required(VERSION 3.21)
project(user C CXX)
find_package(braze 0.1 REQUIRED)

add_executable(from_c ../../examples/bias_gelu_dropout.c)
target_link_libraries(from_c braze::static)

add_executable(from_cpp dlpack.cpp)
target_include_directories(from_cpp PRIVATE ${DLPACK})
target_link_libraries(from_cpp braze::braze)
