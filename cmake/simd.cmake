# Checks LANEWISE_SIMD, and replaces `native` with the best ISA of this processor.
include(CheckCSourceRuns)

function(lanewise_check_cpu_features result)
  list(TRANSFORM ARGN REPLACE ".+" "__builtin_cpu_supports(\"\\0\")" OUTPUT_VARIABLE conditions)
  list(JOIN conditions " && " condition)
  check_c_source_runs("int main(void) { return !(${condition}); }" ${result})
endfunction()

set(scalar_kernel_flags "")
string(TOUPPER "${LANEWISE_SIMD}" simd)
if(simd STREQUAL NATIVE)
  if(CMAKE_CROSSCOMPILING)
    message(FATAL_ERROR "LANEWISE_SIMD is native in a cross build; expected the target's ISAs")
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    set(LANEWISE_SIMD neon)
  else()
    # The same features as in src/cpu/isa.c.
    lanewise_check_cpu_features(LANEWISE_CPU_HAS_AVX2 avx2 fma bmi2)
    lanewise_check_cpu_features(LANEWISE_CPU_HAS_AVX512 avx512f avx512bw avx512dq avx512vl)
    if(LANEWISE_CPU_HAS_AVX512)
      set(LANEWISE_SIMD avx512)
    elseif(LANEWISE_CPU_HAS_AVX2)
      set(LANEWISE_SIMD avx2)
    else()
      set(LANEWISE_SIMD OFF)
    endif()
  endif()
  if(LANEWISE_SIMD)
    # This processor never chooses the scalar kernels, so they are built for compile time. With
    # no forced inlining, GCC would warn of branches for other types, which it cannot prove dead.
    set(scalar_kernel_flags -DLW_COMPACT -w)
  endif()
  message(STATUS "Lanewise's vector kernels for this processor: ${LANEWISE_SIMD}")
elseif(LANEWISE_SIMD AND NOT simd MATCHES "^(1|ON|YES|Y|TRUE)$"
    AND NOT "${LANEWISE_SIMD};" MATCHES "^((avx512bf16|avx512|avx2|neon|scalar);)+$")
  message(FATAL_ERROR
    "LANEWISE_SIMD is ${LANEWISE_SIMD}; expected ON, OFF, native or a list from avx512;avx2;neon")
endif()
