/* Packs of values in registers, and their way to and from a plane. A plane's type is a branch that
 * all threads take alike, once for each pack, so one kernel serves every mix of types. */
#ifndef LW_CUDA_KERNELS_PACK_CUH
#define LW_CUDA_KERNELS_PACK_CUH

#include "cuda/kernels/operand.cuh"

/* Permutes the chunks of each 128 bytes, so that threads a power of two apart meet other banks. */
template <class T> DEVICE T &shared_at(uint32_t address) {
    return *static_cast<T *>(shared_pointer(address ^ (address >> 3 & 0x70)));
}

template <class T> struct Pack {
    T of[LW_PACK];

    DEVICE T &operator[](int i) { return of[i]; }
    DEVICE T operator[](int i) const { return of[i]; }
};

/* Unrolled, so that a pack stays in registers. */
template <int COUNT = LW_PACK, class Step> DEVICE void each(Step step) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        step(i);
}

template <class Step> DEVICE auto make_pack(Step step) {
    Pack<decltype(step(0))> pack;
    each([&](int i) { pack[i] = step(i); });
    return pack;
}

/* Pairwise, so that a large value cannot absorb the small ones in turn. */
template <class Real> DEVICE Real total(const Pack<Real> &p) {
    return ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]));
}

template <class Real> DEVICE Real dot(const Pack<Real> &a, const Pack<Real> &b) {
    const auto two = [&](int i) { return fma(a[i], b[i], a[i + 1] * b[i + 1]); };
    return (two(0) + two(2)) + (two(4) + two(6));
}

/* Replaces all but the first `count`. */
template <class Real> DEVICE Pack<Real> keep(Pack<Real> pack, int count, Real others) {
    if (count < LW_PACK)
        each([&](int i) { pack[i] = i < count ? pack[i] : others; });
    return pack;
}

template <class Real> constexpr bool IS_WIDE = sizeof(Real) == sizeof(double);

DEVICE float2 from_bf16_pair(unsigned pair) {
    return {lw_f32_from_bits(pair << 16), lw_f32_from_bits(pair & ~0xffffU)};
}

/* A pack's bytes, as they are. */
template <class T> union Chunks {
    uint4 chunk[sizeof(Pack<T>) / LW_CHUNK];
    uint32_t word[sizeof(Pack<T>) / 4];
    Pack<T> pack;
};

template <class To, class From> DEVICE Pack<To> convert(const Pack<From> &values) {
    return make_pack([&](int i) { return To(values[i]); });
}

template <class Real> DEVICE Pack<Real> unpack_16bit(int dtype, uint4 vector) {
    const Chunks<uint16_t> raw = {{vector}};
    const auto unpack = [&](auto from_pair) {
        return make_pack([&](int i) {
            const float2 pair = from_pair(raw.word[i / 2]);
            return Real(i % 2 ? pair.y : pair.x);
        });
    };
    return dtype == LW_BF16 ? unpack([](unsigned pair) { return from_bf16_pair(pair); })
                            : unpack([](unsigned pair) { return from_f16_pair(pair); });
}

template <class Real> DEVICE Pack<Real> unpack_16bit(int dtype, const Pack<uint16_t> &raw) {
    if (dtype == LW_BF16)
        return make_pack([&](int i) { return Real(from_bf16_pair(raw[i]).x); });
    return make_pack([&](int i) { return Real(from_f16_pair(raw[i]).x); });
}

DEVICE Pack<bool> unpack_flags(uint2 raw) {
    return make_pack([&](int i) { return ((i < 4 ? raw.x : raw.y) & 0xffU << i % 4 * 8) != 0; });
}

/* Rounds once. */
template <class Real> DEVICE uint4 round_to_16bit(int dtype, const Pack<Real> &values) {
    const Pack<float> v = make_pack(
        [&](int i) { return IS_WIDE<Real> ? lw_f64_to_odd_f32(values[i]) : float(values[i]); });
    Chunks<uint16_t> raw;
    if (dtype == LW_BF16)
        each<LW_PACK / 2>([&](int i) { raw.word[i] = to_bf16_pair(v[2 * i], v[2 * i + 1]); });
    else
        each<LW_PACK / 2>([&](int i) { raw.word[i] = to_f16_pair(v[2 * i], v[2 * i + 1]); });
    return raw.chunk[0];
}

/* The first `count` of eight floats in global memory that are `stride` bytes apart, then zeros. */
template <class Real>
DEVICE Pack<Real> load_strided_pack(const char *first, int dtype, int64_t stride, int count) {
    const auto load = [&](auto zero) {
        using T = decltype(zero);
        return make_pack([&](int i) {
            return i < count ? *reinterpret_cast<const T *>(in_global_memory(first + i * stride))
                             : zero;
        });
    };
    if (dtype == LW_F32)
        return convert<Real>(load(0.0F));
    if (dtype == LW_F64)
        return convert<Real>(load(0.0));
    return unpack_16bit<Real>(dtype, load(uint16_t(0)));
}

/* One row of a plane. */
struct Line {
    uint32_t at;
    int dtype;

    template <class T> DEVICE Chunks<T> get_raw(int column) const {
        Chunks<T> raw;
        each<sizeof raw / LW_CHUNK>([&](int i) {
            raw.chunk[i] = shared_at<uint4>(at + column * int(sizeof(T)) + i * LW_CHUNK);
        });
        return raw;
    }

    template <class T> DEVICE void put_raw(int column, const Chunks<T> &raw) const {
        each<sizeof raw / LW_CHUNK>([&](int i) {
            shared_at<uint4>(at + column * int(sizeof(T)) + i * LW_CHUNK) = raw.chunk[i];
        });
    }

    template <class Real> DEVICE Pack<Real> get(int column) const {
        if (dtype == LW_F32)
            return convert<Real>(get_raw<float>(column).pack);
        if (IS_WIDE<Real> && dtype == LW_F64)
            return convert<Real>(get_raw<double>(column).pack);
        return unpack_16bit<Real>(dtype, get_raw<uint16_t>(column).chunk[0]);
    }

    /* The elements that `columns` name, less their flags. */
    template <class Real> DEVICE Pack<Real> gather(const Pack<uint32_t> &columns) const {
        if (dtype == LW_F32)
            return convert<Real>(gather_raw<float>(columns));
        if (IS_WIDE<Real> && dtype == LW_F64)
            return convert<Real>(gather_raw<double>(columns));
        return unpack_16bit<Real>(dtype, gather_raw<uint16_t>(columns));
    }

    DEVICE Pack<uint32_t> get_indices(int column) const {
        const Chunks<uint16_t> raw = get_raw<uint16_t>(column);
        return make_pack([&](int i) { return raw.word[i / 2] >> i % 2 * 16 & 0xffff; });
    }

    /* Rounds once. */
    template <class Real> DEVICE void put(int column, const Pack<Real> &values) const {
        if (dtype == LW_F32)
            return put_converted<float>(column, values);
        if (IS_WIDE<Real> && dtype == LW_F64)
            return put_converted<double>(column, values);
        put_raw<uint16_t>(column, {{round_to_16bit(dtype, values)}});
    }

  private:
    template <class To, class From>
    DEVICE void put_converted(int column, const Pack<From> &values) const {
        Chunks<To> raw;
        raw.pack = convert<To>(values);
        put_raw(column, raw);
    }

    template <class T> DEVICE Pack<T> gather_raw(const Pack<uint32_t> &columns) const {
        return make_pack([&](int i) {
            return shared_at<T>(at + (columns[i] & LW_MAP_INDEX) * uint32_t(sizeof(T)));
        });
    }
};

#endif
