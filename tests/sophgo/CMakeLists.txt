# What the tests and the benchmark load beside the library: two aids for the simulators, and the
# kernels on the cycle model, as they are (model_CHIP) and with each instruction checked
# (checked_CHIP).
cmake_minimum_required(VERSION 3.21)
project(lanewise_sophgo_tests LANGUAGES C)

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_compile_options(-O2 -Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${LANEWISE_WERROR}>:-Werror>)
add_subdirectory(${root}/src/npu/sophgo/device device EXCLUDE_FROM_ALL)

add_library(naps MODULE naps.c)
add_library(cramped MODULE cramped.c ${root}/src/npu/sophgo/launch.c ${root}/src/npu/planner.c)
target_include_directories(cramped PRIVATE ${root}/include ${root}/src)
target_include_directories(cramped SYSTEM PRIVATE ${LANEWISE_SOPHGO}/runtime/bmlib/include)

# Every instruction that the kernels name must have a wrapper, or else they do not load.
file(GLOB sources CONFIGURE_DEPENDS ${root}/src/npu/sophgo/device/*.c)
foreach(source IN LISTS sources)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  string(REGEX MATCHALL "tpu_(bdc|gdma|parallel)_[A-Za-z0-9_]+" names "${text}")
  list(APPEND instructions ${names})
endforeach()
list(REMOVE_DUPLICATES instructions)
list(TRANSFORM instructions REPLACE "(.+)" "LINKER:--wrap=\\1,--require-defined=__wrap_\\1")

add_library(model OBJECT model.c)
add_library(vendor OBJECT vendor.c)
add_library(checker OBJECT accesses.c instructions.c)
foreach(part model vendor checker)
  set_target_properties(${part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(${part} PRIVATE lanewise_sophgo_kernels)
  target_include_directories(${part} SYSTEM PRIVATE ${LANEWISE_SOPHGO}/runtime/bmlib/include
    ${LANEWISE_SOPHGO_SIMULATOR}/../include/tpu_mlir/Backend/BM168x)
endforeach()

foreach(chip bm1684x bm1688)
  add_library(model_${chip} MODULE $<TARGET_OBJECTS:vendor>)
  add_library(checked_${chip} MODULE $<TARGET_OBJECTS:checker>)
  target_link_options(model_${chip} PRIVATE LINKER:--wrap=tpu_gdma_cpy_S2L,--wrap=tpu_gdma_cpy_L2S)
  target_link_options(checked_${chip} PRIVATE ${instructions})
  foreach(library model_${chip} checked_${chip})
    target_link_libraries(${library} PRIVATE
      model lanewise_sophgo_kernels ${LANEWISE_SOPHGO_SIMULATOR}/libbackend_${chip}.so)
    target_link_options(${library} PRIVATE LINKER:--wrap=tpu_initialize,--wrap=tpu_poll)
  endforeach()
endforeach()
