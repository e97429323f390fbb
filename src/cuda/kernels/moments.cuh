/* The norms' statistics, by the shifted-data algorithm: sums of d and d^2, for d = x * scale -
 * pivot.
 *
 * As on the CPU, the first pass takes scale 1 and pivot 0, and its sums show whether that was
 * enough. A row whose squares leave the safe range gets a power of two as its scale, and one whose
 * mean outweighs its deviation gets that mean as its pivot. The rows that sum in step with it are
 * summed again too, and come out as they did before. */
#ifndef LW_CUDA_KERNELS_MOMENTS_CUH
#define LW_CUDA_KERNELS_MOMENTS_CUH

#include "core/state.h"
#include "cuda/kernels/row.cuh"

template <class Real> constexpr Real MIN_NORMAL = IS_WIDE<Real> ? 0x1p-1022 : 0x1p-126;

/* The exponent of a magnitude, limited so that 2^exponent and its reciprocal are normal. */
template <class Real, class T> DEVICE int get_normal_exponent(T magnitude) {
    return ilogb(fmin(fmax(magnitude, T(MIN_NORMAL<Real>)), T(1 / MIN_NORMAL<Real>)));
}

/* A factor that may lie outside the range of its type, as two that are applied in turn. Both scale
 * the same way, so the first product overflows or underflows only if the second does. */
template <class Real> struct SplitFactor { Real first, second; };

/* value * 2^exponent. */
template <class Real> DEVICE SplitFactor<Real> split_factor(Real value, int exponent) {
    constexpr int LIMIT = IS_WIDE<Real> ? 1022 : 126;
    const int own = get_normal_exponent<Real>(fabs(value));
    const int total = max(-2 * LIMIT, min(own + exponent, 2 * LIMIT));
    return {ldexp(value, total / 2 - own), ldexp(Real(1), total - total / 2)};
}

template <class Row> struct Moments : OperatorDefaults {
    using Real = typename Row::Real;
    static constexpr Real MIN_SQUARE = IS_WIDE<Real> ? 0x1p-800 : 0x1p-40;
    static constexpr Real MAX_SQUARE = IS_WIDE<Real> ? 0x1p800 : 0x1p100;
    static constexpr Real MAX_OFFSET_SQUARED = 1.5; /* from the pivot to the mean, in variances */
    static constexpr int MAX_PASSES = 5;            /* the first, one to scale, and three pivots */

    Row &row;
    const lw_cuda_norm_args &args;
    const int values_role;
    /* The row's mean is (pivot + offset) / scale, and its variance is variance / scale^2. */
    Real scale = 1, pivot = 0, offset = 0, variance = 0;

    DEVICE Moments(Row &r, const lw_cuda_norm_args &norm)
        : row(r), args(norm), values_role(r.has(LW_ROLE_SUM) ? LW_ROLE_SUM : LW_ROLE_X) {}

    DEVICE Pack<Real> load_deviations(PackIndex pack) const {
        const Pack<Real> x = row.load(values_role, pack);
        return make_pack([&](int i) { return fma(x[i], scale, -pivot); });
    }

    template <bool IS_FIRST_PASS> DEVICE void sum_deviations() {
        Sums<Real> sums = {0, 0};
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> d = row.mask_tail(
                IS_FIRST_PASS ? row.load(values_role, pack) : load_deviations(pack), pack, 0);
            sums = sums + Sums<Real>{total(d), dot(d, d)};
        });
        sums = row.team.sum(sums);
        const Real per_element = 1 / Real(max(row.columns, 1)); /* a last slice may be empty */
        offset = args.given.centred ? sums.first * per_element : 0;
        variance = fma(-offset, offset, sums.second * per_element);
        variance = variance < 0 ? 0 : variance;
    }

    /* Of load(pack), over the team's columns. */
    template <class Load> DEVICE Real find_max_magnitude(Load load) const {
        Real magnitude = 0;
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> values = row.mask_tail(load(pack), pack, 0);
            each([&](int i) { magnitude = fmax(magnitude, fabs(values[i])); });
        });
        return row.team.maximum(magnitude);
    }

    template <class T> static DEVICE bool is_in_range(T square) {
        return square >= MIN_SQUARE && square < MAX_SQUARE;
    }

    template <class T> DEVICE int choose_exponent(T magnitude) const {
        return get_normal_exponent<Real>(fmax(magnitude, T(args.min_magnitude)));
    }

    DEVICE void compute_moments() {
        sum_deviations<true>();
#pragma unroll 1
        for (int pass = 1; pass < MAX_PASSES; pass++) {
            const bool needs_scale =
                pass == 1 && row.columns && !is_in_range(fma(offset, offset, variance));
            const bool needs_pivot = !needs_scale && offset != 0 && isfinite(offset) &&
                                     !(offset * offset < variance * MAX_OFFSET_SQUARED);
            if (!row.team.any_row(needs_scale || needs_pivot))
                return;
            if (row.team.any_row(needs_scale)) {
                const Real magnitude =
                    find_max_magnitude([&](PackIndex pack) { return row.load(values_role, pack); });
                if (needs_scale && magnitude > 0)
                    scale = ldexp(Real(1), -choose_exponent(magnitude));
            }
            pivot += needs_pivot ? offset : 0;
            sum_deviations<false>();
        }
    }

    DEVICE int get_exponent() const { return scale == 1 ? 0 : -ilogb(scale); }

    DEVICE lw_moments export_moments(int64_t count) const {
        lw_moments m = {double(count), 0, 0, double(variance) * double(count), get_exponent()};
        lw_moments_set_mean(&m, pivot, offset);
        return m;
    }

    DEVICE void import_moments(lw_moments m) {
        const double square = m.mean * m.mean + m.m2 / m.count;
        if (m.exponent || (square != 0 && !is_in_range(square))) {
            const double magnitude = ldexp(fmax(fabs(m.mean), sqrt(m.m2 / m.count)), m.exponent);
            m = lw_moments_rebase(m, choose_exponent(magnitude));
        }
        scale = Real(lw_shift(1, -m.exponent));
        pivot = isfinite(m.mean) ? Real(m.mean) : 0;
        offset = Real((m.mean - pivot) + m.tail);
        variance = Real(m.m2 / m.count);
    }

    /* The caller's statistics, or else the team's own. */
    DEVICE void find_moments() {
        if (row.has(LW_ROLE_MOMENTS))
            import_moments(lw_load_state(state_address(row.job, LW_ROLE_MOMENTS, row.index),
                                         aligned(args.given.moments)));
        else
            compute_moments();
    }

    /* 1 / sqrt(variance + eps), over the scale. However far it is scaled down, eps must keep a
     * constant row from 0 / 0. */
    DEVICE Real compute_rstd() const {
        const Real eps = Real(args.given.eps);
        return 1 / sqrt(variance + fmax(fmin(eps, MIN_NORMAL<Real>), eps * scale * scale));
    }

    DEVICE Pack<Real> load_normalised(PackIndex pack, Real rstd) const {
        const Pack<Real> d = load_deviations(pack);
        return make_pack([&](int i) { return fma(d[i], rstd, -offset * rstd); });
    }

    DEVICE Pack<Real> apply_weight(PackIndex pack, Pack<Real> y) const {
        if (row.has(LW_ROLE_WEIGHT)) {
            const Pack<Real> weight = row.load(LW_ROLE_WEIGHT, pack);
            each([&](int i) { y[i] *= weight[i] + Real(args.given.weight_offset); });
        }
        return y;
    }
};

/* An operator that merges these moments and nothing else. */
template <class Row> struct MomentsOperator : Moments<Row> {
    using Partial = lw_moments;

    DEVICE explicit MomentsOperator(Row &r) : Moments<Row>(r, r.job.args.norm) {}

    DEVICE void reduce() { this->find_moments(); }
    DEVICE Partial export_partial() const { return this->export_moments(this->row.columns); }
    static DEVICE Partial merge(const Job &, Partial a, Partial b) {
        return lw_moments_merge(a, b);
    }
    DEVICE void import_stats(Partial whole) { this->import_moments(whole); }
};

#endif
