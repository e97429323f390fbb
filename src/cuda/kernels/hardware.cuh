/* All that the kernels ask of the GPU beyond plain CUDA C++. The tests' emulator has its own. */
#ifndef LW_CUDA_KERNELS_HARDWARE_CUH
#define LW_CUDA_KERNELS_HARDWARE_CUH

#include <cuda/ptx>
#include <cuda/std/bit>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define DEVICE __device__ __forceinline__
#define COLD_DEVICE __device__ __noinline__ /* for a rare path that many places take */

/* For __launch_bounds__. Code for Blackwell needs a few more registers, and would spill them. */
constexpr int get_min_blocks(int blocks) {
#if __CUDA_ARCH__ >= 1000
    return blocks > 1 ? blocks - 1 : 1;
#else
    return blocks;
#endif
}

/* Shared memory goes by 32-bit addresses, so that its start is added once, not at each access. */
DEVICE unsigned shared_start() {
    extern __shared__ __align__(128) char memory[];
    return unsigned(__cvta_generic_to_shared(memory));
}

DEVICE void *shared_pointer(unsigned address) { return __cvta_shared_to_generic(address); }

/* The compiler cannot tell where a pointer from an array of operands points. */
template <class T> DEVICE T *in_global_memory(T *pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

/* Starts to copy 16 aligned bytes to shared memory, past the registers and L1. */
DEVICE void copy_async(void *to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from))
                 : "memory");
}

/* Waits for this thread's copies. */
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

DEVICE void prefetch(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(from)));
}

/* Makes the compiler treat a value as new, so that it keeps nothing that it derived from it. */
DEVICE void hide_from_optimizer(uint4 &value) {
    asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w));
}

/* Within 2 ulp, and 0 for a subnormal result. */
DEVICE float quick_exp2(float x) {
    float y;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float2 from_f16_pair(unsigned pair) {
    return __half22float2(cuda::std::bit_cast<__half2_raw>(pair));
}

DEVICE unsigned to_f16_pair(float low, float high) {
    return cuda::std::bit_cast<unsigned>(__half2_raw(__floats2half2_rn(low, high)));
}

DEVICE unsigned to_bf16_pair(float low, float high) {
    return cuda::std::bit_cast<unsigned>(__nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
}

/* Like fmax, these leave out a NaN. */
DEVICE unsigned max_f16_pair(unsigned a, unsigned b) {
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

DEVICE unsigned max_bf16_pair(unsigned a, unsigned b) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/* C += A @ B for a warp's 16 x 16 and 16 x 8 fragments of f16 or bf16, in the layouts that PTX
 * gives for mma.m16n8k16. `top` and `bottom` are two values of C in rows g and g + 8. */
template <bool IS_F16>
DEVICE void multiply_accumulate(float *top, float *bottom, uint4 a, uint2 b) {
    if constexpr (IS_F16)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    else
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/* Programmatic dependent launch: every kernel calls this before it touches global memory. It lets
 * the next kernel start only afterwards, so that at most two overlap. */
DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if __CUDA_ARCH__ >= 900
constexpr bool HAS_CLUSTERS = true;

DEVICE void sync_cluster() {
    cuda::ptx::barrier_cluster_arrive();
    cuda::ptx::barrier_cluster_wait();
}

/* The same, but it orders no memory, and so does not wait for stores to land. */
DEVICE void meet_cluster() {
    cuda::ptx::barrier_cluster_arrive(cuda::ptx::sem_relaxed);
    cuda::ptx::barrier_cluster_wait();
}

/* The same address in the shared memory of another block of the cluster. */
template <class T> DEVICE T *in_block(T *mine, unsigned rank) {
    return static_cast<T *>(__cluster_map_shared_rank(mine, rank));
}
#else
constexpr bool HAS_CLUSTERS = false;

DEVICE void sync_cluster() { __trap(); }
DEVICE void meet_cluster() { __trap(); }
template <class T> DEVICE T *in_block(T *mine, unsigned) { return mine; }
#endif

#endif
