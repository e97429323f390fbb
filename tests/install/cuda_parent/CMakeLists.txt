# A user's project that enables CUDA and fast math, with Lanewise from the directory SUBDIRECTORY.
cmake_minimum_required(VERSION 3.21)
project(cuda_parent LANGUAGES C CUDA)

string(APPEND CMAKE_CUDA_FLAGS " --use_fast_math")
string(APPEND CMAKE_CUDA_FLAGS_RELEASE " -ftz=true --prec-div=false")
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-use_fast_math>)
add_subdirectory(${SUBDIRECTORY} lanewise)

file(TOUCH ${PROJECT_BINARY_DIR}/parent.cu)
add_library(parent OBJECT ${PROJECT_BINARY_DIR}/parent.cu)
