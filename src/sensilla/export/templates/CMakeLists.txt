cmake_minimum_required(VERSION 3.13)
project({{ name }} C)

add_library({{ name }}_model {{ name }}.c)
target_include_directories({{ name }}_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features({{ name }}_model PUBLIC c_std_99)
if(NOT MSVC)
  target_link_libraries({{ name }}_model PUBLIC m)
endif()

# Inside another project, add_subdirectory() gives the library alone.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(selftest selftest.c)
  target_link_libraries(selftest {{ name }}_model)
  enable_testing()
  add_test(NAME vectors COMMAND selftest)
endif()
