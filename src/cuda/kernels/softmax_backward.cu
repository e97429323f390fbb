/* The gradients of softmax, log-softmax and logsumexp, with p the probabilities and g the output's
 * gradient:
 *
 *     p (g - sum(p g))        g - p sum(g)        p g
 *
 * core/backend.h has those of the options. */
#include "cuda/kernels/logits.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct SoftmaxBackward : Logits<Row> {
    using Base = Logits<Row>;
    using Real = typename Row::Real;
    using Base::args, Base::row, Base::row_max, Base::MASKED;
    /* Where a sum of g nears overflow, g is scaled down. What then underflows is under the smallest
     * normal number. */
    static constexpr Real MAX_SUM = IS_WIDE<Real> ? 0x1p960 : 0x1p96;
    static constexpr Real REDUCED_SCALE = IS_WIDE<Real> ? 0x1p-50 : 0x1p-22;

    struct Partial {
        lw_exp_dot sums;
        double grad_scale;
    };

    /* p is a weight over sum_exp. grad_sum is sum(g), or for probabilities sum(weight * g). */
    Real sum_exp = 1, grad_sum = 0, grad_scale = 1;

    DEVICE explicit SoftmaxBackward(Row &r) : Base(r) {}

    DEVICE bool is(lw_softmax_output output) const { return args.given.output == output; }

    /* The masked logits have no gradient. Nor, unless the row is NaN, have probabilities of 0. */
    struct Terms {
        Pack<Real> weight, key;
        Real absent_key;

        DEVICE Real select(int i, Real value) const { return key[i] == absent_key ? 0 : value; }
    };

    DEVICE Terms load_terms(PackIndex pack) const {
        if (args.given.from_output && is(LW_PROBABILITIES)) {
            const Pack<Real> p = row.mask_tail(row.load(LW_ROLE_X, pack), pack, 0);
            return {p, p, 0};
        }
        const Pack<Real> z = this->is_hidden(pack) ? make_pack([](int) { return Real(MASKED); })
                                                   : this->load_logits(pack);
        const Pack<Real> weight = this->exponentiate(z);
        if (is(LW_PROBABILITIES) && !isnan(sum_exp))
            return {weight, weight, 0};
        return {weight, z, MASKED};
    }

    template <bool IS_SCALED> DEVICE Sums<Real> sum_terms() const {
        Sums<Real> sums = {this->get_sink_term(), 0};
        row.for_each_pack(this->visible, [&](PackIndex pack) {
            const Terms terms = load_terms(pack);
            sums.first += total(terms.weight);
            if (is(LW_LOG_SUM))
                return;
            Pack<Real> g = row.load(LW_ROLE_GRAD, pack);
            each([&](int i) { g[i] = terms.select(i, IS_SCALED ? g[i] * grad_scale : g[i]); });
            sums.second += is(LW_PROBABILITIES) ? dot(terms.weight, g) : total(g);
        });
        return row.team.sum(sums);
    }

    DEVICE void reduce() {
        if (row.has(LW_ROLE_ROW_MAX))
            row_max = row.read_scalar(LW_ROLE_ROW_MAX);
        else if (!args.given.from_output)
            this->find_row_max();
        Sums<Real> sums = sum_terms<false>();
        grad_scale = fabs(sums.second) < MAX_SUM ? 1 : REDUCED_SCALE;
        if (row.team.any_row(grad_scale != 1))
            sums = sum_terms<true>();
        sum_exp = sums.first, grad_sum = sums.second;
    }

    DEVICE Partial export_partial() const { return {{{row_max, sum_exp}, grad_sum}, grad_scale}; }

    /* Where grad_sum depends on row_max, every slice was given the whole row's. */
    static DEVICE Partial merge(const Job &job, Partial a, Partial b) {
        const double scale = fmin(a.grad_scale, b.grad_scale);
        const auto rebase = [&](const Partial &part) {
            return part.sums.dot * (part.grad_scale == scale ? 1 : scale);
        };
        return {{lw_exp_sum_merge(a.sums.sum, b.sums.sum, job.args.softmax.unit, 0),
                 rebase(a) + rebase(b)},
                scale};
    }

    DEVICE void import_stats(Partial whole) {
        row_max = Real(whole.sums.sum.top), sum_exp = Real(whole.sums.sum.rest);
        grad_scale = fabs(whole.sums.dot) < MAX_SUM ? Real(whole.grad_scale) : REDUCED_SCALE;
        grad_sum = Real(whole.sums.dot * (grad_scale == whole.grad_scale ? 1 : REDUCED_SCALE));
    }

    DEVICE void store() const {
        const Real factor = args.given.from_output ? 1 : sum_exp == 0 ? 0 : 1 / sum_exp;
        /* The gradient of a log-sum is like the sink's: -p d. */
        const Real d = is(LW_LOG_SUM)         ? -row.read_scalar(LW_ROLE_GRAD)
                       : is(LW_PROBABILITIES) ? grad_sum * factor
                                              : grad_sum;
        const Real unscale = grad_scale == 1 ? 1 : 1 / REDUCED_SCALE;
        if (row.has(LW_ROLE_SINK_GRAD))
            row.write_scalar(LW_ROLE_SINK_GRAD, -this->get_sink_term() * factor * d * unscale);
        row.for_each_pack([&](PackIndex pack) {
            const Terms terms = load_terms(pack);
            Pack<Real> g = is(LW_LOG_SUM) ? Pack<Real>{} : row.load(LW_ROLE_GRAD, pack);
            if (is(LW_PROBABILITIES))
                each([&](int i) { g[i] = terms.weight[i] * factor * fma(g[i], grad_scale, -d); });
            else
                each([&](int i) { g[i] = fma(terms.weight[i] * factor, -d, g[i] * grad_scale); });
            each([&](int i) { g[i] = terms.select(i, g[i]); });
            if (row.has(LW_ROLE_MASK_GRAD))
                row.accumulate(LW_ROLE_MASK_GRAD, pack,
                               make_pack([&](int i) { return g[i] * unscale; }));
            if (this->has_softcap()) {
                const Pack<Real> t = this->load_scaled(pack);
                /* x may be NaN where it is masked. */
                each([&](int i) { g[i] *= g[i] == 0 ? 0 : fma(-t[i], t[i], Real(1)); });
            }
            row.store(LW_ROLE_OUT, pack,
                      make_pack([&](int i) { return g[i] * Real(args.given.scale) * unscale; }));
        });
    }
};

} // namespace

const lw_cuda_operator lw_cuda_softmax_backward_operator =
    describe_operator<SoftmaxBackward, 3, 1>();
