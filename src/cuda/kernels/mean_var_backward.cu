/* The gradient of mean_var: dx = dmean / length + 2 dvariance (x - mean) / (length - correction).
 */
#include "cuda/kernels/moments.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct MeanVarBackward : MomentsOperator<Row> {
    using Base = MomentsOperator<Row>;
    using Real = typename Row::Real;
    using Base::args, Base::row;

    DEVICE explicit MeanVarBackward(Row &r) : Base(r) {}

    /* What multiplies a scaled deviation. */
    DEVICE SplitFactor<Real> get_slope() const {
        const Real gradient = isnan(this->variance) ? NAN : row.read_scalar(LW_ROLE_VARIANCE);
        const Real divisor = Real(fmax(double(row.job.length) - args.correction, 0.0) / 2);
        const int exponent = get_normal_exponent<Real>(fabs(gradient));
        return split_factor(ldexp(gradient, -exponent) / divisor, exponent + this->get_exponent());
    }

    DEVICE void store() const {
        const bool has_slope = row.has(LW_ROLE_VARIANCE);
        const Real level =
            row.has(LW_ROLE_MEAN) ? row.read_scalar(LW_ROLE_MEAN) / Real(row.job.length) : 0;
        const SplitFactor<Real> slope = has_slope ? get_slope() : SplitFactor<Real>{};
        row.for_each_pack([&](PackIndex pack) {
            const Pack<Real> d = this->load_normalised(pack, 1);
            row.store(LW_ROLE_OUT, pack, make_pack([&](int i) {
                          return has_slope ? fma(d[i] * slope.first, slope.second, level) : level;
                      }));
        });
    }
};

} // namespace

const lw_cuda_operator lw_cuda_mean_var_backward_operator = describe_operator<MeanVarBackward>();
