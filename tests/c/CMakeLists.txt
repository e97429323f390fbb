if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(isas neon scalar)
else()
  set(isas avx512bf16 avx512 avx2 scalar)
endif()

find_package(Threads REQUIRED)
if(LANEWISE_OPENMP)
  find_package(OpenMP COMPONENTS C)
endif()

add_library(harness STATIC calls.c harness.c pools.c)
target_include_directories(harness PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(harness PUBLIC Threads::Threads m)
target_compile_options(harness PRIVATE -Wpedantic)

# Builds NAME.c with one form of the library.
function(add_test_program name library)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE harness ${library} $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_C>)
  target_compile_options(${name} PRIVATE -Wpedantic)
endfunction()

# An empty `isa` is the best one.
function(add_test_with_isa test isa)
  add_test(NAME ${test} COMMAND ${ARGN})
  set_tests_properties(${test} PROPERTIES
    ENVIRONMENT "LANEWISE_ISA=${isa};OMP_STACKSIZE=128K" SKIP_RETURN_CODE 77 TIMEOUT 300)
endfunction()

function(add_skipped_test test reason)
  add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${test} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
endfunction()

if(NOT LANEWISE_SIMD OR LANEWISE_SIMD MATCHES "avx|neon")
  set_source_files_properties(test_options.c PROPERTIES COMPILE_DEFINITIONS SOME_ISAS_LEFT_OUT)
endif()

foreach(name context errors float_state lanes options stack threads)
  add_test_program(test_${name} lanewise)
  foreach(isa IN LISTS isas)
    add_test_with_isa(${name}.${isa} ${isa} test_${name})
  endforeach()
endforeach()

add_test_program(test_unknown_isa lanewise)
add_test_with_isa(unknown_isa pentium test_unknown_isa)

add_test_program(test_device lanewise)
add_test_with_isa(device "" test_device)

add_test_program(test_released_header lanewise)
target_include_directories(test_released_header BEFORE PRIVATE release-0.2.0)
add_test_with_isa(released_header "" test_released_header)

add_test_program(test_backend_options lanewise_static)
target_sources(test_backend_options PRIVATE ${PROJECT_SOURCE_DIR}/src/ops/device.c)
target_include_directories(test_backend_options PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(test_backend_options PRIVATE LW_HAS_SOPHGO)
target_compile_options(test_backend_options PRIVATE -Wno-pedantic)
add_test_with_isa(backend_options "" test_backend_options)

add_test_program(test_allocation lanewise_static)
target_link_options(test_allocation PRIVATE LINKER:--wrap=aligned_alloc)
add_test_with_isa(allocation "" test_allocation)

if(LANEWISE_OPENMP AND OpenMP_FOUND AND NOT CMAKE_CROSSCOMPILING)
  add_test_program(test_fork lanewise)
  add_test_with_isa(fork "" test_fork)
  add_executable(test_fork_before_load test_fork_before_load.c)
  target_link_libraries(test_fork_before_load PRIVATE OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
  target_include_directories(test_fork_before_load PRIVATE ${PROJECT_SOURCE_DIR}/include)
  add_test_with_isa(fork_before_load "" test_fork_before_load $<TARGET_FILE:lanewise>)
  add_test_program(test_cpus lanewise_static)
  target_link_options(test_cpus PRIVATE LINKER:--wrap=fopen)
  add_test_with_isa(cpus "" test_cpus)
else()
  foreach(test fork fork_before_load cpus)
    add_skipped_test(${test}
      "needs OpenMP, and hardware, since qemu-user aborts on threads after a fork")
  endforeach()
endif()

add_executable(test_static test_options.c)
target_link_libraries(test_static PRIVATE harness lanewise_static)
add_test(NAME static COMMAND test_static)

add_subdirectory(../survive survive)

foreach(library lanewise lanewise_static)
  add_test(NAME exports.${library} COMMAND ${CMAKE_COMMAND}
    -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:${library}>
    -DHEADERS=${PROJECT_SOURCE_DIR}/include
    -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)
endforeach()

if(NOT CMAKE_CROSSCOMPILING)
  include(CheckLanguage)
  check_language(CXX)
endif()
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(test_cxx test_cxx.cpp)
  target_link_libraries(test_cxx PRIVATE lanewise)
  target_compile_options(test_cxx PRIVATE -Wpedantic)
  set_target_properties(test_cxx PROPERTIES CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  add_test(NAME cxx COMMAND test_cxx)
else()
  add_skipped_test(cxx "no C++ compiler")
endif()
