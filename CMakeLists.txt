cmake_minimum_required(VERSION 3.21)

file(STRINGS include/lanewise.h version_line REGEX "^#define LW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(lanewise VERSION ${version} LANGUAGES C)

option(LANEWISE_OPENMP "Run large calls on OpenMP's threads unless the caller brings a pool" ON)
set(LANEWISE_SIMD ON CACHE STRING
  "The CPU's vector kernels: ON, OFF, native or a list from avx512;avx2;neon")
option(LANEWISE_INSTALL "Add the rules that install the C library" ${PROJECT_IS_TOP_LEVEL})
option(LANEWISE_WERROR "Treat warnings as errors" OFF)
option(LANEWISE_TESTS "Build the C tests" OFF)
option(LANEWISE_EXAMPLES "Build the C example" OFF)

if(NOT PROJECT_IS_TOP_LEVEL)
  include(cmake/subproject.cmake)
elseif(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;$<$<BOOL:${LANEWISE_WERROR}>:-Werror>>")

include(cmake/simd.cmake)
add_subdirectory(src)
add_library(lanewise::lanewise ALIAS lanewise)
add_library(lanewise::lanewise_static ALIAS lanewise_static)

if(SKBUILD AND PROJECT_IS_TOP_LEVEL)
  include(cmake/wheel.cmake)
else()
  # A wheel could not hold the links that come with a version.
  set_target_properties(lanewise PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  if(LANEWISE_INSTALL)
    include(cmake/install.cmake)
  endif()
endif()
if(LANEWISE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
if(LANEWISE_EXAMPLES)
  add_subdirectory(examples)
endif()
