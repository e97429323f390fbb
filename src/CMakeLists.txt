set(CMAKE_C_VISIBILITY_PRESET hidden)
include_directories(${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
# Without contraction, every compiled copy of a formula rounds alike, so a row's bits do not depend
# on which loop took it.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wconversion;-Wshadow;-ffp-contract=off;-fno-fast-math;-fno-math-errno>")

find_package(Threads REQUIRED)
set(dependencies Threads::Threads m)
if(LANEWISE_OPENMP)
  find_package(OpenMP COMPONENTS C)
  if(OpenMP_FOUND)
    list(APPEND dependencies OpenMP::OpenMP_C)
  else()
    message(WARNING "Lanewise found no OpenMP, so calls will use one thread; Clang needs libomp")
  endif()
endif()

add_library(lanewise_common OBJECT
  core/error.c core/overlap.c core/problem.c core/rotation.c core/view.c
  ops/call.c ops/device.c ops/gradients.c ops/info.c ops/lanes.c ops/norm.c ops/rope.c
  ops/rope_tables.c ops/rotation.c ops/sized.c ops/softmax.c ops/welford.c
  cpu/cpu.c cpu/crew.c cpu/fork.c cpu/host.c cpu/isa.c cpu/lanes.c cpu/move.c cpu/norm.c
  cpu/norm_fallback.c cpu/norm_gradient.c cpu/plan.c cpu/quota.c cpu/reduction.c cpu/rope.c
  cpu/rope_plan.c cpu/rope_tables.c cpu/softmax.c cpu/softmax_gradient.c cpu/sums.c cpu/tile.c
  cpu/welford.c)
target_link_libraries(lanewise_common PRIVATE ${dependencies})
# These loops are a few turns long, and wide moves of what was just stored would stall.
target_compile_options(lanewise_common PRIVATE -fno-tree-vectorize -fno-tree-slp-vectorize)

# Puts an object library into both forms of the library.
function(lanewise_add_objects target)
  set_property(GLOBAL APPEND PROPERTY lanewise_objects $<TARGET_OBJECTS:${target}>)
endfunction()

# Adds a back end, which defines lw_<name>_backend, and the libraries that it needs.
function(lanewise_add_backend name target)
  string(TOUPPER ${name} name)
  lanewise_add_objects(${target})
  target_compile_definitions(lanewise_common PRIVATE LW_HAS_${name})
  set_property(GLOBAL APPEND PROPERTY lanewise_backend_libraries ${ARGN})
endfunction()

lanewise_add_objects(lanewise_common)

# Compiles the kernels once for each of an ISA's variants, which cpu/simd/simd.h explains.
function(lanewise_add_kernels isa)
  cmake_parse_arguments(ARG "" HEADER "VARIANTS;FLAGS" ${ARGN})
  string(REPLACE bf16 "" family ${isa})
  string(TOUPPER "${LANEWISE_SIMD}" simd)
  if(NOT (isa STREQUAL scalar OR simd MATCHES "^(1|ON|YES|Y|TRUE)$" OR family IN_LIST LANEWISE_SIMD))
    return()
  endif()
  string(TOUPPER ${family} family)
  target_compile_definitions(lanewise_common PRIVATE LW_HAS_${family})
  foreach(variant IN LISTS ARG_VARIANTS)
    set(target lanewise_${isa}_${variant})
    set(wide $<IN_LIST:${variant},f64$<SEMICOLON>wide>)
    add_library(${target} OBJECT
      cpu/kernels/add.c cpu/kernels/log_softmax.c cpu/kernels/move.c cpu/kernels/norm.c
      cpu/kernels/norm_gradient.c cpu/kernels/rope_matrix.c cpu/kernels/rope_pairs.c
      cpu/kernels/softmax.c cpu/kernels/softmax_gradient.c cpu/kernels/table.c
      $<$<NOT:${wide}>:cpu/kernels/lanes.c> $<$<STREQUAL:${variant},wide>:cpu/kernels/cos_sin.c>)
    target_compile_options(${target} PRIVATE ${ARG_FLAGS} $<$<CONFIG:Release>:-O2>)
    target_compile_definitions(${target} PRIVATE
      LW_SIMD_HEADER="cpu/simd/${ARG_HEADER}" LW_VARIANT_NAME=${isa}_${variant} LW_WIDE=${wide})
    if(variant MATCHES "^b?f")
      string(TOUPPER ${variant} type)
      target_compile_definitions(${target} PRIVATE LW_STORED=LW_${type})
      target_sources(${target} PRIVATE cpu/kernels/rope_normed.c)
    else()
      target_sources(${target} PRIVATE cpu/kernels/sum_lines.c)
      # GCC would keep a running pointer for each operand in each type, and spill them.
      target_compile_options(${target} PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-ivopts>)
    endif()
    lanewise_add_objects(${target})
  endforeach()
endfunction()

set(every_variant f32 f16 bf16 f64 mixed wide)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi2)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 11)
    # These passes take time, and gain nothing on vector code that is all inlined.
    list(APPEND avx2 -fno-tree-vectorize -fno-partial-inlining
      -fno-ipa-icf -fno-ipa-modref -fno-ipa-pure-const -fno-ipa-sra)
  endif()
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  lanewise_add_kernels(avx512bf16 HEADER avx512.h VARIANTS bf16 FLAGS ${avx512} -mavx512bf16)
  lanewise_add_kernels(avx512 HEADER avx512.h VARIANTS ${every_variant} FLAGS ${avx512})
  lanewise_add_kernels(avx2 HEADER avx2.h VARIANTS ${every_variant} FLAGS ${avx2})
  # GCC would keep RoPE's many pointers in vector registers, which costs f16 a fifth of its speed.
  set_source_files_properties(cpu/kernels/rope_normed.c cpu/kernels/rope_pairs.c PROPERTIES COMPILE_OPTIONS
    "$<$<C_COMPILER_ID:GNU>:-mtune-ctrl=^inter_unit_moves_to_vec$<COMMA>^inter_unit_moves_from_vec>")
  # In these two, GCC would copy structs of vectors through 14 KiB of a thread's stack.
  set(any_type_targets lanewise_avx512_mixed$<SEMICOLON>lanewise_avx512_wide)
  set(needs_flag $<AND:$<C_COMPILER_ID:GNU>,$<IN_LIST:$<TARGET_PROPERTY:NAME>,${any_type_targets}>>)
  set_source_files_properties(cpu/kernels/norm_gradient.c PROPERTIES
    COMPILE_OPTIONS $<${needs_flag}:--param=sra-max-scalarization-size-Ospeed=4096>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # GCC's scheduling before register allocation makes the longer loops spill.
  lanewise_add_kernels(neon HEADER neon.h VARIANTS ${every_variant}
    FLAGS $<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>)
endif()
lanewise_add_kernels(scalar HEADER scalar.h VARIANTS mixed wide FLAGS ${scalar_kernel_flags})

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt npu/*/CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
get_property(objects GLOBAL PROPERTY lanewise_objects)
get_property(backend_libraries GLOBAL PROPERTY lanewise_backend_libraries)

add_library(lanewise SHARED ${objects})
add_library(lanewise_static STATIC ${objects})
foreach(library lanewise lanewise_static)
  set_target_properties(${library} PROPERTIES
    OUTPUT_NAME lanewise
    LINKER_LANGUAGE C
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${dependencies} ${backend_libraries})
endforeach()
# Threads and forks call back into the library, so it must outlive a dlclose.
target_link_options(lanewise PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
