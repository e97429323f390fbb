# Compiles src/cuda's own sources for the host, with this folder's hardware.cuh and CUDA runtime.
enable_language(CXX)
find_package(CUDAToolkit REQUIRED) # for the runtime's declarations alone

set(here ${CMAKE_CURRENT_LIST_DIR})
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(lanewise_cuda OBJECT ${host} ${kernels} ${here}/launches.cpp ${here}/runtime.cpp
  ${here}/tensor_core.cpp ${here}/threads.cpp)
set_target_properties(lanewise_cuda PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
target_compile_definitions(lanewise_cuda PRIVATE LW_MACHINE_CODE_ARCHITECTURES=80,90,0 LW_PTX_ARCHITECTURES=90,0)
target_include_directories(lanewise_cuda BEFORE PRIVATE ${here})
target_include_directories(lanewise_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(lanewise_cuda PRIVATE -O1 -g1 -ffp-contract=off -fno-math-errno
  -fno-strict-aliasing -Wno-unknown-pragmas -Wno-missing-field-initializers)

# A GPU faults on a misaligned access. The scheduler switches stacks, which no sanitizer follows.
set(checks -fsanitize=address,alignment -fno-sanitize-recover=all)
set_source_files_properties(${host} ${here}/runtime.cpp PROPERTIES COMPILE_OPTIONS "${checks}")
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${checks};--param=asan-stack=0")
lanewise_add_backend(cuda lanewise_cuda asan ubsan stdc++)
