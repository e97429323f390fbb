option(LANEWISE_CUDA_EMULATOR "For tests: run the CUDA kernels on the host instead" OFF)
option(LANEWISE_CUDA_TUNING "For bench.cuda --sweep: let launch parameters change at run time" OFF)
set(min_version 12.8)
if(NOT DEFINED LANEWISE_CUDA AND NOT LANEWISE_CUDA_EMULATOR AND NOT CMAKE_CROSSCOMPILING)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    find_package(CUDAToolkit ${min_version})
  endif()
endif()
option(LANEWISE_CUDA "Build the CUDA back end; by default, if a recent nvcc works" ${CUDAToolkit_FOUND})
if(NOT LANEWISE_CUDA AND NOT LANEWISE_CUDA_EMULATOR)
  return()
endif()

set(kernels items mean_var_backward norm norm_backward rope rope_matrix rope_unstaged
  softmax softmax_backward sum)
list(TRANSFORM kernels REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/kernels/\\0.cu")
set(host call.c cuda.c device.c direct.c plan.c reductions.c rope.c rope_direct.c rope_tables.c
  rotation_cache.c rotation_tables.c task.c tier.c tiling.c)
if(LANEWISE_CUDA_TUNING)
  list(APPEND host tuning.c)
  set_source_files_properties(${host} PROPERTIES COMPILE_DEFINITIONS LW_CUDA_TUNING)
endif()

if(LANEWISE_CUDA_EMULATOR)
  include(${PROJECT_SOURCE_DIR}/tests/cuda/emulator/emulator.cmake)
  return()
endif()

include(toolchain.cmake)
find_package(CUDAToolkit ${min_version} REQUIRED)

add_library(lanewise_cuda OBJECT ${host} ${kernels})
target_compile_definitions(lanewise_cuda PRIVATE "$<$<COMPILE_LANGUAGE:C>:${architecture_definitions}>")
set_target_properties(lanewise_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
target_include_directories(lanewise_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# As on the CPU, only an fma in the source is one in the code. The host's side needs no C++ library.
set(flags -fmad=false -Xfatbin=-compress-all -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers,-fno-exceptions,-fno-threadsafe-statics)
if(LANEWISE_WERROR)
  list(APPEND flags -Werror=all-warnings -Xcompiler=-Werror -Xptxas=-warn-spills,-Werror)
endif()
target_compile_options(lanewise_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")

# The static runtime opens the driver only when it is first called, so the library loads without one.
# It is linked in here, with all but our own names made local, so that a user of the static library
# needs no toolkit, and may bring a runtime of another release.
set(linked ${CMAKE_CURRENT_BINARY_DIR}/with_runtime.o)
add_custom_command(OUTPUT ${linked}
  COMMAND ${CMAKE_LINKER} -r --force-group-allocation -o ${linked}
    $<TARGET_OBJECTS:lanewise_cuda> $<TARGET_FILE:CUDA::cudart_static>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_Z* ${linked} # a unique one would stay global
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=lw_* ${linked}
  DEPENDS lanewise_cuda $<TARGET_OBJECTS:lanewise_cuda> COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(lanewise_cuda_link DEPENDS ${linked})
add_library(lanewise_cuda_linked OBJECT IMPORTED GLOBAL)
set_target_properties(lanewise_cuda_linked PROPERTIES IMPORTED_OBJECTS ${linked})
add_dependencies(lanewise_cuda_linked lanewise_cuda_link)
lanewise_add_backend(cuda lanewise_cuda_linked ${CMAKE_DL_LIBS} rt)
