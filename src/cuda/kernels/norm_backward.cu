/* The gradients of the norms, with n the normalised x and g the output's gradient times the weight:
 *
 *     dx = rstd * (g - mean(g) - n * mean(g * n))
 *
 * The row is on chip, so its statistics are computed again: that costs no memory traffic. */
#include "cuda/kernels/moments.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

constexpr int ZERO_EXPONENT = -4096;

/* The exponent of a * b, within 2, even where the product would overflow or underflow. */
template <class Real> COLD_DEVICE int get_product_exponent(Real a, Real b) {
    int a_exponent, b_exponent;
    const Real product = frexp(a, &a_exponent) * frexp(b, &b_exponent);
    return product != 0 && isfinite(product) ? a_exponent + b_exponent : ZERO_EXPONENT;
}

/* a * b / 2^exponent, likewise. */
template <class Real> COLD_DEVICE Real multiply_scaled(Real a, Real b, int exponent) {
    int a_exponent, b_exponent;
    const Real product = frexp(a, &a_exponent) * frexp(b, &b_exponent);
    return ldexp(product, a_exponent + b_exponent - exponent);
}

template <class Row> struct NormBackward : Moments<Row> {
    using Base = Moments<Row>;
    using Real = typename Row::Real;
    using Base::args, Base::row;
    static constexpr Real MAX_SUM = IS_WIDE<Real> ? 0x1p400 : 0x1p50;

    struct Partial {
        lw_comoments sums;
        int grad_exponent;
    };

    Real grad_sum = 0, product_sum = 0; /* of g, and of g * (x - mean) */
    int grad_exponent = 0; /* g counts in 2^grad_exponent, if its sums left the safe range */
    Real rstd = 0;
    bool is_zero = false;

    DEVICE explicit NormBackward(Row &r) : Base(r, r.job.args.norm) {}

    DEVICE Pack<Real> load_weight(PackIndex pack) const {
        return this->apply_weight(pack, make_pack([](int) { return Real(1); }));
    }

    template <bool IS_SCALED> DEVICE Pack<Real> weigh_gradient(PackIndex pack, Pack<Real> g) const {
        if (!IS_SCALED)
            return this->apply_weight(pack, g);
        const Pack<Real> weight = load_weight(pack);
        return make_pack([&](int i) { return multiply_scaled(g[i], weight[i], grad_exponent); });
    }

    template <bool IS_SCALED> DEVICE Sums<Real> sum_gradients() const {
        Sums<Real> sums = {0, 0};
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> g = row.mask_tail(
                weigh_gradient<IS_SCALED>(pack, row.load(LW_ROLE_GRAD, pack)), pack, 0);
            const Pack<Real> d = row.mask_tail(this->load_deviations(pack), pack, 0);
            sums = sums + Sums<Real>{total(g), dot(g, d)};
        });
        sums = row.team.sum(sums);
        return {sums.first, fma(-this->offset, sums.first, sums.second)};
    }

    DEVICE int find_max_exponent() const {
        int exponent = ZERO_EXPONENT;
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> g = row.mask_tail(row.load(LW_ROLE_GRAD, pack), pack, 0);
            const Pack<Real> weight = load_weight(pack);
            each([&](int i) { exponent = max(exponent, get_product_exponent(g[i], weight[i])); });
        });
        return int(row.team.maximum(float(exponent)));
    }

    /* A gradient of zeros, as padding has, is common enough to be spared the scaled passes. */
    DEVICE bool is_gradient_zero() const {
        const auto load = [&](PackIndex pack) { return row.load(LW_ROLE_GRAD, pack); };
        return this->find_max_magnitude(load) == 0;
    }

    DEVICE void reduce() {
        this->find_moments();
        rstd = this->compute_rstd();
        Sums<Real> sums = sum_gradients<false>();
        const Real magnitude = fma(fabs(sums.second), rstd, fabs(sums.first));
        bool needs_scale = row.columns && !(magnitude > 1 / MAX_SUM && magnitude < MAX_SUM);
        if (row.team.any_row(needs_scale)) {
            is_zero = is_gradient_zero();
            needs_scale &= !is_zero;
            if (row.team.any_row(needs_scale)) {
                const int exponent = find_max_exponent();
                grad_exponent = needs_scale ? exponent : 0;
                const Sums<Real> scaled = sum_gradients<true>();
                sums = needs_scale ? scaled : sums;
            }
        }
        grad_sum = sums.first, product_sum = sums.second;
    }

    /* A slice whose gradient is all zeros has no say in the exponent. */
    DEVICE Partial export_partial() const {
        return {{this->export_moments(row.columns), grad_sum, product_sum},
                is_zero || !row.columns ? ZERO_EXPONENT : grad_exponent};
    }

    static DEVICE Partial merge(const Job &, Partial a, Partial b) {
        const int exponent = max(a.grad_exponent, b.grad_exponent);
        const auto rebase = [&](const Partial &part) {
            const int shift = part.grad_exponent - exponent;
            return lw_comoments{part.sums.x, lw_shift(part.sums.sum, shift),
                                lw_shift(part.sums.product, shift)};
        };
        return {lw_comoments_merge(rebase(a), rebase(b)), exponent};
    }

    DEVICE void import_stats(Partial whole) {
        this->import_moments(whole.sums.x);
        rstd = this->compute_rstd();
        grad_exponent = whole.grad_exponent == ZERO_EXPONENT ? 0 : whole.grad_exponent;
        grad_sum = Real(whole.sums.sum);
        product_sum =
            Real(lw_shift(whole.sums.product, whole.sums.x.exponent - this->get_exponent()));
    }

    /* The true rstd, times g's unit. With no variance it is all eps, which x's scale may have lost.
     */
    DEVICE SplitFactor<Real> get_output_factor() const {
        const bool is_constant = this->variance == 0;
        if (!is_constant && this->scale == 1 && grad_exponent == 0)
            return {rstd, 1};
        return split_factor(is_constant ? 1 / sqrt(Real(args.given.eps)) : rstd,
                            grad_exponent - (is_constant ? 0 : this->get_exponent()));
    }

    DEVICE void store() const {
        const Real per_element = 1 / Real(row.job.length);
        const Real grad_mean = args.given.centred ? grad_sum * per_element : 0;
        const Real slope = product_sum * per_element * rstd;
        const SplitFactor<Real> factor = get_output_factor();
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> n = this->load_normalised(pack, rstd);
            Pack<Real> g = row.load(LW_ROLE_GRAD, pack);
            if (row.has(LW_ROLE_BIAS_GRAD))
                row.accumulate(LW_ROLE_BIAS_GRAD, pack, g);
            if (row.has(LW_ROLE_WEIGHT_GRAD))
                row.accumulate(LW_ROLE_WEIGHT_GRAD, pack,
                               make_pack([&](int i) { return g[i] * n[i]; }));
            g = grad_exponent ? weigh_gradient<true>(pack, g) : weigh_gradient<false>(pack, g);
            if (!row.has(LW_ROLE_MOMENTS))
                each([&](int i) { g[i] = fma(-n[i], slope, g[i] - grad_mean); });
            each([&](int i) { g[i] = g[i] * factor.first * factor.second; });
            if (row.has(LW_ROLE_RESIDUAL)) {
                const Pack<Real> sum_gradient = row.load(LW_ROLE_RESIDUAL, pack);
                each([&](int i) { g[i] += sum_gradient[i]; });
            }
            row.store(LW_ROLE_OUT, pack, g);
        });
    }
};

} // namespace

const lw_cuda_operator lw_cuda_norm_backward_operator = describe_operator<NormBackward, 3>();
