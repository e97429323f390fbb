/* What softmax and its gradient share: a row's logits z = softcap * tanh(scale * x / softcap) +
 * mask, their maximum, and exp(z - row_max). */
#ifndef LW_CUDA_KERNELS_LOGITS_CUH
#define LW_CUDA_KERNELS_LOGITS_CUH

#include "core/stats.h"
#include "cuda/kernels/row.cuh"

template <class Row> struct Logits : OperatorDefaults {
    using Real = typename Row::Real;
    static constexpr bool READS_FLAGS = true;
    static constexpr Real MASKED = -INFINITY;

    Row &row;
    const lw_cuda_softmax_args &args;
    const int logits_role;
    int visible;        /* columns that the row's query sees */
    Real sink = MASKED; /* in the first slice alone, so that it counts once */
    Real row_max = MASKED;

    DEVICE explicit Logits(Row &r)
        : row(r), args(r.job.args.softmax),
          logits_role(r.has(LW_ROLE_WORK) ? int(LW_ROLE_WORK) : LW_ROLE_X), visible(r.columns) {
        if (row.has(LW_ROLE_QUERY)) {
            const int64_t query = row_offset(row.job, LW_ROLE_QUERY, row.index);
            visible =
                int(lw_clamp(args.given.first_visible + query - row.first_column, 0, visible));
        }
        if (row.has(LW_ROLE_SINK) && row.first_column == 0)
            sink = row.read_scalar(LW_ROLE_SINK) * Real(args.per_unit);
    }

    DEVICE bool has_softcap() const { return row.has(LW_ROLE_WORK) && args.capped; }

    /* x after its scale, and after tanh if there is a softcap. */
    DEVICE Pack<Real> load_scaled(PackIndex pack) const {
        Pack<Real> z = row.load(LW_ROLE_X, pack);
        each([&](int i) { z[i] *= Real(args.scale); });
        if (has_softcap())
            each([&](int i) { z[i] = tanh(z[i]); });
        return z;
    }

    /* The last visible pack is filled up with -inf, so that no later pass has a tail. */
    DEVICE void load() const {
        if (!row.has(LW_ROLE_WORK))
            return row.fill_tail(LW_ROLE_X, MASKED);
        row.for_each_pack(visible, [&](PackIndex pack) {
            Pack<Real> z = load_scaled(pack);
            if (has_softcap())
                each([&](int i) { z[i] *= Real(args.cap); });
            if (row.has(LW_ROLE_MASK) && row.get_dtype(LW_ROLE_MASK) == LW_BOOL) {
                const Pack<bool> keeps = row.load_flags(LW_ROLE_MASK, pack);
                each([&](int i) { z[i] = keeps[i] ? z[i] : MASKED; });
            } else if (row.has(LW_ROLE_MASK)) {
                const Pack<Real> added = row.load(LW_ROLE_MASK, pack);
                each([&](int i) { z[i] = fma(added[i], Real(args.per_unit), z[i]); });
            }
            row.store(LW_ROLE_WORK, pack, keep(z, visible - pack.column, MASKED));
        });
    }

    DEVICE bool is_hidden(PackIndex pack) const {
        return row.has(LW_ROLE_QUERY) && pack.column >= visible;
    }

    DEVICE Pack<Real> load_logits(PackIndex pack) const { return row.load(logits_role, pack); }

    /* Two 16-bit values at a time, as they are stored. */
    template <class Max> DEVICE unsigned find_max_pair(unsigned pair, Max max_pair) const {
        row.for_each_pack(visible, [&](PackIndex pack) {
            const uint4 z = row.load_16bit(logits_role, pack);
            pair = max_pair(pair, max_pair(max_pair(z.x, z.y), max_pair(z.z, z.w)));
        });
        return pair;
    }

    /* A NaN is left out here, and shows in the sum. */
    DEVICE void find_row_max() {
        Real local_max = fmax(sink, MASKED);
        if (row.get_dtype(logits_role) == LW_F16) {
            const float2 two = from_f16_pair(find_max_pair(
                0xfc00fc00, [](unsigned a, unsigned b) { return max_f16_pair(a, b); }));
            local_max = fmax(local_max, Real(fmax(two.x, two.y)));
        } else if (row.get_dtype(logits_role) == LW_BF16) {
            const float2 two = from_bf16_pair(find_max_pair(
                0xff80ff80, [](unsigned a, unsigned b) { return max_bf16_pair(a, b); }));
            local_max = fmax(local_max, Real(fmax(two.x, two.y)));
        } else {
            row.for_each_pack(visible, [&](PackIndex pack) {
                const Pack<Real> z = load_logits(pack);
                each([&](int i) { local_max = fmax(local_max, z[i]); });
            });
        }
        row_max = row.team.maximum(local_max);
    }

    /* What to subtract from the logits: their maximum, unless that would make -inf into NaN. */
    DEVICE Real get_shift() const { return row_max == MASKED ? 0 : row_max; }

    /* exp((z - row_max) * unit * power). */
    DEVICE Real exponentiate(Real z, Real power = 1) const {
        if constexpr (IS_WIDE<Real>)
            return exp((z - get_shift()) * (args.unit * power));
        else
            return quick_exp2((z - get_shift()) * (args.unit_log2 * power));
    }

    DEVICE Pack<Real> exponentiate(const Pack<Real> &z) const {
        return make_pack([&](int i) { return exponentiate(z[i]); });
    }

    DEVICE bool holds_sink() const { return row.has(LW_ROLE_SINK) && row.team.lane == 0; }

    /* The sink's term of a sum over the team. */
    DEVICE Real get_sink_term() const { return holds_sink() ? exponentiate(sink) : 0; }
};

#endif
