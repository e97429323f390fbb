/* The intrinsics that the x86 kernels use. GCC parses <immintrin.h> for every extension, whatever
 * the target, which would be an eighth of the kernels' compile time. */
#ifndef LW_CPU_SIMD_X86_H
#define LW_CPU_SIMD_X86_H

/* The order of the parts is no promise, and for BF16 differs between releases. */
#if defined(__clang__) || __GNUC__ < 11 || __GNUC__ > 14 || defined(__AVX512BF16__)
#include <immintrin.h>
#else
#define _IMMINTRIN_H_INCLUDED
// clang-format off
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#ifdef __AVX512F__
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vlbwintrin.h>
#include <x86gprintrin.h>
#endif
// clang-format on
#endif

#endif
