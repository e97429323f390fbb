/* RoPE on eight pairs at a time: (a, b) becomes (a * cos - b * sin, b * cos + a * sin). */
#ifndef LW_CUDA_KERNELS_PAIRS_CUH
#define LW_CUDA_KERNELS_PAIRS_CUH

#include "cuda/kernels/pack.cuh"

/* The pairs' first and second elements. In a row they are two packs, in the same order if the
 * pairing is half-split. */
template <class Real> struct Pairs { Pack<Real> a, b; };

template <class Real> DEVICE Pairs<Real> deinterleave(const Pairs<Real> &packs) {
    const auto get = [&](int i) { return (i < LW_PACK ? packs.a : packs.b)[i % LW_PACK]; };
    return {make_pack([&](int i) { return get(2 * i); }),
            make_pack([&](int i) { return get(2 * i + 1); })};
}

template <class Real> DEVICE Pairs<Real> interleave(const Pairs<Real> &pairs) {
    const auto get = [&](int i) { return (i % 2 ? pairs.b : pairs.a)[i / 2]; };
    return {make_pack(get), make_pack([&](int i) { return get(LW_PACK + i); })};
}

/* Backward is the transposed map. The cosines are loaded last, which spares their registers. */
template <class Real, class LoadCos>
DEVICE Pairs<Real> rotate_pairs(const Pairs<Real> &x, Pairs<Real> sin, LoadCos load_cos,
                                bool is_backward) {
    if (is_backward)
        sin = {make_pack([&](int i) { return x.b[i] * sin.b[i]; }),
               make_pack([&](int i) { return -x.a[i] * sin.a[i]; })};
    else
        each([&](int i) { sin.a[i] *= -x.b[i], sin.b[i] *= x.a[i]; });
    const Pairs<Real> cos = load_cos();
    return {make_pack([&](int i) { return fma(x.a[i], cos.a[i], sin.a[i]); }),
            make_pack([&](int i) { return fma(x.b[i], cos.b[i], sin.b[i]); })};
}

#endif
