# Enables CUDA with the architectures and the arithmetic that the kernels need, whatever a parent
# project or the environment has chosen. Sets `architecture_definitions` for device.c.

# The PTX of sm_90 serves any later GPU that has no machine code here.
set(default_architectures 80-real 90 100-real 120-real)
set(min_architecture 80)

if(DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(requested ${CMAKE_CUDA_ARCHITECTURES})
else()
  set(requested $ENV{CUDAARCHS})
endif()
if(NOT requested MATCHES "^(native|all|all-major)$")
  set(CMAKE_CUDA_ARCHITECTURES ${min_architecture}) # for the compiler check alone
endif()
enable_language(CUDA)
if(requested MATCHES "^(native|all|all-major)$")
  string(MAKE_C_IDENTIFIER ${requested} name)
  string(TOUPPER ${name} name)
  set(requested ${CMAKE_CUDA_ARCHITECTURES_${name}})
endif()

# No kernel uses the features that a suffix such as that of 90a adds.
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(architecture IN LISTS requested)
  if(architecture MATCHES "^([0-9]+)[af]?(-real|-virtual)?$"
      AND CMAKE_MATCH_1 GREATER_EQUAL min_architecture)
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  else()
    message(STATUS "Lanewise skips CUDA architecture ${architecture}; it needs ${min_architecture} or later")
  endif()
endforeach()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${default_architectures})
endif()
list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)

set(machine_code ${CMAKE_CUDA_ARCHITECTURES})
set(ptx ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER machine_code EXCLUDE REGEX -virtual)
list(FILTER ptx EXCLUDE REGEX -real)
string(REGEX REPLACE "(-[a-z]+)?;" "," machine_code "${machine_code};0")
string(REGEX REPLACE "(-[a-z]+)?;" "," ptx "${ptx};0")
string(REGEX REPLACE "^," "" machine_code ${machine_code})
string(REGEX REPLACE "^," "" ptx ${ptx})
set(architecture_definitions LW_MACHINE_CODE_ARCHITECTURES=${machine_code} LW_PTX_ARCHITECTURES=${ptx})

# nvcc has no flag that undoes --use_fast_math, so inherited ones are removed. So are inherited
# architectures, which some projects pass as flags.
set(gap "[= ;]+")
set(arithmetic "(-Xptxas${gap})?--?(ftz|prec-div|prec-sqrt|fmad)${gap}(true|false)")
set(targets "--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)${gap}[^ ;>]+")
set(unsafe_flags "(^|[ ;:])(--?use_fast_math|${arithmetic}|${targets})")
get_cmake_property(flag_variables VARIABLES)
list(FILTER flag_variables INCLUDE REGEX "^CMAKE_CUDA_FLAGS(_[A-Z]+)?$")
foreach(variable IN LISTS flag_variables)
  string(REGEX REPLACE "${unsafe_flags}" "\\1" ${variable} "${${variable}}")
endforeach()
get_directory_property(inherited COMPILE_OPTIONS)
string(REGEX REPLACE "${unsafe_flags}" "\\1" inherited "${inherited}")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${inherited}")
