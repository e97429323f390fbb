/* src/cuda/kernels/hardware.cuh, and as much of CUDA C++ as the kernels use, for the host. */
#ifndef LW_CUDA_KERNELS_HARDWARE_CUH
#define LW_CUDA_KERNELS_HARDWARE_CUH

#include "core/dtype.h"
#include "tensor_core.h"
#include "threads.h"

#include <algorithm>
#include <cmath>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's
#define DEVICE inline
#define COLD_DEVICE inline
#define __global__
#define __launch_bounds__(...)
#define __grid_constant__ &/* so every kernel takes one address */

#define threadIdx (emulator::now.thread)
#define blockIdx (emulator::now.block)
#define blockDim (emulator::now.block_size)
#define gridDim (emulator::now.grid_size)
#define __syncwarp() emulator::sync_warp({__FILE__, __LINE__})
#define __syncthreads() emulator::sync_block({__FILE__, __LINE__})
#define sync_cluster() emulator::sync_blocks({__FILE__, __LINE__})
#define meet_cluster() emulator::sync_blocks({__FILE__, __LINE__})
#define await_copies() emulator::await_copies({__FILE__, __LINE__})

using std::max, std::min;

struct alignas(8) float2 {
    float x, y;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

inline uint32_t __shfl_xor_sync(unsigned, uint32_t value, int gap) {
    return emulator::exchange({value})[threadIdx.x % 32 ^ gap][0];
}

inline bool __any_sync(unsigned, bool fact) {
    const auto &votes = emulator::exchange({fact});
    return std::any_of(votes.begin(), votes.end(), [](const auto &vote) { return vote[0]; });
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, unsigned bits) {
    return uint32_t((uint64_t(high) << 32 | low) >> bits % 32);
}

inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint32_t(uint64_t(a) * b >> 32); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return uint64_t(__uint128_t(a) * b >> 64); }
// NOLINTEND(bugprone-reserved-identifier)

constexpr bool HAS_CLUSTERS = true;

inline unsigned shared_start() { return emulator::SHARED_START; }

inline void *shared_pointer(unsigned address) {
    return emulator::now.shared + (address - emulator::SHARED_START);
}

template <class T> T *in_global_memory(T *pointer) { return pointer; }

template <class T> T *in_block(T *mine, unsigned rank) {
    return static_cast<T *>(emulator::in_block(mine, rank));
}

/* Both accesses are made here, where the sanitizers see them. */
inline void copy_async(void *to, const void *from) {
    const uint4 loaded = *static_cast<const uint4 *>(from);
    *static_cast<uint4 *>(to) = {~0U, ~0U, ~0U, ~0U};
    emulator::copy_later(to, &loaded);
}

inline void prefetch(const void *from) { (void)*static_cast<const volatile char *>(from); }

inline void hide_from_optimizer(uint4 &) {}
inline void wait_for_previous_kernel() { emulator::wait_for_previous_kernel(); }

template <bool IS_F16> void multiply_accumulate(float *top, float *bottom, uint4 a, uint2 b) {
    emulator::multiply_accumulate(IS_F16, top, bottom, {a.x, a.y, a.z, a.w, b.x, b.y});
}

/* Off by up to 1.5 of the 2 ulp that the GPU's may be, and like it exact at whole numbers. */
inline float quick_exp2(float x) {
    const float y = std::exp2(x);
    if (!std::isnormal(y) || (lw_f32_bits(y) & 0x7fffff) == 0)
        return y < 0x1p-126F ? 0 : y;
    return lw_f32_from_bits(lw_f32_bits(y) + (lw_f32_bits(x) * 0x9e3779b1U >> 16) % 3 - 1);
}

inline float2 from_f16_pair(unsigned pair) {
    return {lw_f16_to_f32(uint16_t(pair)), lw_f16_to_f32(uint16_t(pair >> 16))};
}

inline unsigned to_f16_pair(float low, float high) {
    return lw_f32_to_f16(low) | unsigned(lw_f32_to_f16(high)) << 16;
}

inline unsigned max_f16_pair(unsigned a, unsigned b) {
    const float2 x = from_f16_pair(a), y = from_f16_pair(b);
    return to_f16_pair(std::fmax(x.x, y.x), std::fmax(x.y, y.y));
}

inline unsigned max_bf16_pair(unsigned a, unsigned b) {
    const auto high = [](unsigned x, unsigned y) {
        const float p = lw_f32_from_bits(x & ~0xffffU), q = lw_f32_from_bits(y & ~0xffffU);
        return (q > p || std::isnan(p) ? y : x) & ~0xffffU;
    };
    return high(a, b) | high(a << 16, b << 16) >> 16;
}

inline unsigned to_bf16_pair(float low, float high) {
    return lw_f32_to_bf16(low) | unsigned(lw_f32_to_bf16(high)) << 16;
}

#endif
