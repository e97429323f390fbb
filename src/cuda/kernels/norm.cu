/* LayerNorm, RMSNorm and GroupNorm: y = (x - mean) * rstd * (weight + weight_offset) + bias, with
 * x + residual in x's place if there is one. mean_var is their first half. */
#include "cuda/kernels/moments.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct Norm : MomentsOperator<Row> {
    using Base = MomentsOperator<Row>;
    using Real = typename Row::Real;
    using Base::args, Base::row;

    DEVICE explicit Norm(Row &r) : Base(r) {}

    /* The sum is read back as it was stored, and so is rounded first. */
    DEVICE void load() const {
        if (!row.has(LW_ROLE_SUM))
            return;
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> x = row.load(LW_ROLE_X, pack), r = row.load(LW_ROLE_RESIDUAL, pack);
            row.store(LW_ROLE_SUM, pack, make_pack([&](int i) { return x[i] + r[i]; }));
        });
    }

    DEVICE void store_stats() const {
        lw_moments m = this->export_moments(row.has(LW_ROLE_MOMENTS) ? args.given.moments.count
                                                                     : row.job.length);
        m = IS_WIDE<Real> ? m : lw_moments_rebase(m, 0);
        if (IS_WIDE<Real> && row.has(LW_ROLE_MEAN))
            row.write_scalar(LW_ROLE_MEAN, lw_moments_read(m, LW_MEAN, 0));
        if (IS_WIDE<Real> && row.has(LW_ROLE_VARIANCE))
            row.write_scalar(LW_ROLE_VARIANCE, lw_moments_read(m, LW_VARIANCE, args.correction));
        if (!row.has(LW_ROLE_MOMENTS_OUT))
            return;
        /* Only mean_var, which is always in f64, adds to a state that has a count. */
        char *state = state_address(row.job, LW_ROLE_MOMENTS_OUT, row.index);
        if (IS_WIDE<Real>)
            lw_merge_into_state(state, aligned(args.given.moments_out), m);
        else
            lw_store_state(state, aligned(args.given.moments_out), m);
    }

    DEVICE void store() const {
        if (row.is_leader && (!row.has(LW_ROLE_OUT) || row.has(LW_ROLE_MOMENTS_OUT)))
            store_stats();
        if (!row.has(LW_ROLE_OUT))
            return;
        const Real rstd = this->compute_rstd();
        row.for_each_pack([&](PackIndex pack) {
            Pack<Real> y = this->apply_weight(pack, this->load_normalised(pack, rstd));
            if (row.has(LW_ROLE_BIAS)) {
                const Pack<Real> bias = row.load(LW_ROLE_BIAS, pack);
                each([&](int i) { y[i] += bias[i]; });
            }
            row.store(LW_ROLE_OUT, pack, y);
        });
    }
};

} // namespace

const lw_cuda_operator lw_cuda_norm_operator = describe_operator<Norm>();
