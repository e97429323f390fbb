/* Softmax, log-softmax and logsumexp, in three passes over a row that stays on chip:
 *
 *     row_max = max(z)    sum_exp = sum(exp(z - row_max))    y = exp(z - row_max) / sum_exp
 *
 * For the logarithms, sum_exp leaves out the maximum's own term, and log1p keeps its digits. */
#include "cuda/kernels/logits.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct Softmax : Logits<Row> {
    using Base = Logits<Row>;
    using Real = typename Row::Real;
    using Base::args, Base::row, Base::row_max, Base::visible, Base::get_shift, Base::load_logits;
    using Partial = lw_exp_sum;
    static constexpr Real SUM_SCALE = LW_LIFTED;

    Real sum_exp = 0; /* as `rest` in lw_exp_sum */

    DEVICE explicit Softmax(Row &r) : Base(r) {}

    DEVICE void sum_exponentials() {
        Real sum = this->get_sink_term();
        row.for_each_pack(
            visible, [&](PackIndex pack) { sum += total(this->exponentiate(load_logits(pack))); });
        sum_exp = row.team.sum(sum);
    }

    /* Sums exp(z - row_max) * SUM_SCALE over the logits below row_max, and counts those equal to
     * it. Squaring a half power keeps a term from underflowing before it is scaled. */
    DEVICE void sum_below_max() {
        Real max_count = 0;
        const auto get_term = [&](Real z) {
            const Real root = this->exponentiate(z, 0.5);
            max_count += z == get_shift();
            return z == get_shift() ? 0 : root * SUM_SCALE * root;
        };
        Real non_max_sum = this->holds_sink() ? get_term(this->sink) : 0;
        row.for_each_pack(visible, [&](PackIndex pack) {
            const Pack<Real> z = load_logits(pack);
            non_max_sum += total(make_pack([&](int i) { return get_term(z[i]); }));
        });
        const Sums<Real> all = row.team.sum(Sums<Real>{non_max_sum, max_count});
        sum_exp = fma(all.second - 1, SUM_SCALE, all.first);
    }

    DEVICE void reduce() {
        this->find_row_max();
        if (row.has(LW_ROLE_ROW_MAX))
            return;
        if (args.given.output == LW_PROBABILITIES)
            sum_exponentials();
        else
            sum_below_max();
    }

    DEVICE Partial export_partial() const { return {row_max, sum_exp}; }

    static DEVICE Partial merge(const Job &job, Partial a, Partial b) {
        const lw_cuda_softmax_args &softmax = job.args.softmax;
        return lw_exp_sum_merge(a, b, softmax.unit,
                                softmax.given.output == LW_PROBABILITIES ? 0 : LW_LIFTED);
    }

    DEVICE void import_stats(Partial whole) {
        row_max = Real(whole.top), sum_exp = Real(whole.rest);
    }

    template <class Output> DEVICE void store_each(Output output) const {
        row.for_each_pack([&](PackIndex pack) {
            if (this->is_hidden(pack))
                return row.store(LW_ROLE_OUT, pack,
                                 make_pack([&](int) { return output(Base::MASKED); }));
            const Pack<Real> z = load_logits(pack);
            row.store(LW_ROLE_OUT, pack, make_pack([&](int i) { return output(z[i]); }));
        });
    }

    DEVICE void store() const {
        if (row.has(LW_ROLE_ROW_MAX))
            return row.write_scalar(LW_ROLE_ROW_MAX, row_max);
        const Real if_masked = args.given.zero_masked_rows ? 0 : NAN;
        if (args.given.output == LW_PROBABILITIES) {
            const Real factor = sum_exp == 0 ? if_masked : 1 / sum_exp;
            return store_each([&](Real z) { return this->exponentiate(z) * factor; });
        }
        const Real unit = Real(args.unit);
        const Real log_sum = log1p(sum_exp < 0 ? 0 : sum_exp * (1 / SUM_SCALE));
        if (args.given.output == LW_LOG_SUM)
            return row.write_scalar(LW_ROLE_OUT, fma(row_max, unit, log_sum));
        /* NaN for a row_max of +inf. */
        const Real offset = sum_exp < 0 ? if_masked : get_shift() * 0 - log_sum;
        store_each([&](Real z) { return fma(z - get_shift(), unit, offset); });
    }
};

} // namespace

const lw_cuda_operator lw_cuda_softmax_operator = describe_operator<Softmax>();
