/* The threads that reduce a row together: part of a warp, a warp, or a block.
 * Every thread of a block makes the same calls, whether its team has a row or not. */
#ifndef LW_CUDA_KERNELS_TEAM_CUH
#define LW_CUDA_KERNELS_TEAM_CUH

#include "cuda/kernels/pack.cuh"

template <class T> DEVICE T &get_slot(int index) {
    static_assert(sizeof(T) <= LW_PART_BYTES);
    return *static_cast<T *>(shared_pointer(shared_start() + index * LW_PART_BYTES));
}

template <class T> DEVICE T shuffle_xor(T value, int lane_mask) {
    uint32_t word[sizeof(T) / 4];
    memcpy(word, &value, sizeof value);
    each<sizeof(T) / 4>([&](int i) { word[i] = __shfl_xor_sync(WHOLE_WARP, word[i], lane_mask); });
    memcpy(&value, word, sizeof value);
    return value;
}

/* A butterfly reduction. It gives each of `width` neighbouring lanes the same result, if `merge` is
 * symmetric. `merge` also gets the distance between the two lanes. */
template <class T, class Merge> DEVICE T reduce_lanes(T value, int width, Merge merge) {
#pragma unroll 1
    for (int distance = 1; distance < width; distance *= 2)
        value = merge(value, shuffle_xor(value, distance), distance);
    return value;
}

struct Team {
    int size, lane;
    int parity = 0; /* two sets of slots alternate, so that one barrier a reduction is enough */

    DEVICE explicit Team(int size_bits)
        : size(1 << size_bits), lane(int(threadIdx.x) & (size - 1)) {}

    template <class T, class Merge> DEVICE T reduce(T value, Merge merge) {
        if (size < LW_WARP)
            return reduce_lanes(value, size, merge);
        if constexpr (sizeof(T) <= sizeof(double))
            each<5>([&](int i) { value = merge(value, shuffle_xor(value, 1 << i), 1 << i); });
        else
            value = reduce_lanes(value, LW_WARP, merge);
        if (size == LW_WARP)
            return value;
        parity ^= LW_WARP_SLOTS / 2;
        if (lane % LW_WARP == 0)
            get_slot<T>(parity + lane / LW_WARP) = value;
        __syncthreads();
        const int warps = size / LW_WARP;
        return reduce_lanes(get_slot<T>(parity + (lane & (warps - 1))), warps, merge);
    }

    /* Has only the first warp compute a value, which spares the others' issue slots. */
    template <class Compute> DEVICE auto compute_once(Compute compute) {
        using T = decltype(compute());
        T value = {};
        if (any_row(lane < LW_WARP)) /* a vote shows the compiler that no warp diverges */
            value = compute();
        if (size <= LW_WARP)
            return value;
        parity ^= LW_WARP_SLOTS / 2;
        if (lane == 0)
            get_slot<T>(parity) = value;
        __syncthreads();
        return get_slot<T>(parity);
    }

    template <class T> DEVICE T sum(T value) {
        return reduce(value, [](T a, T b, int) { return a + b; });
    }

    template <class Real> DEVICE Real maximum(Real value) {
        return reduce(value, [](Real a, Real b, int) { return fmax(a, b); });
    }

    /* Whether a condition holds for any row whose team reduces in step with this one. */
    DEVICE bool any_row(bool condition) const { return __any_sync(WHOLE_WARP, condition); }

    /* Lets each thread read what the others of this block wrote to shared memory. */
    DEVICE void sync() const {
        if (size > LW_WARP)
            __syncthreads();
        else
            __syncwarp();
    }
};

/* Two sums that are reduced together. */
template <class Real> struct Sums {
    Real first, second;

    DEVICE Sums operator+(Sums other) const { return {first + other.first, second + other.second}; }
};

#endif
