/* RoPE by a signed permutation, after any RMSNorm, on staged rows: y = x * cos + (x @ M) * sin. The
 * usual rotations move whole packs, and all others gather from shared memory by their maps. */
#include "cuda/kernels/moments.cuh"
#include "cuda/kernels/pairs.cuh"
#include "cuda/kernels/skeleton.cuh"

namespace {

template <class Row> struct Rope : Moments<Row> {
    using Base = Moments<Row>;
    using Real = typename Row::Real;
    using Base::row;

    const lw_cuda_rope_args &rope;

    DEVICE explicit Rope(Row &r) : Base(r, r.job.args.rope.norm), rope(r.job.args.rope) {}

    DEVICE void reduce() {
        if (!row.has(LW_ROLE_WORK))
            return;
        this->compute_moments();
        const Real rstd = this->compute_rstd();
        row.for_each_pack([&](PackIndex pack) {
            row.store(LW_ROLE_WORK, pack,
                      this->apply_weight(pack, this->load_normalised(pack, rstd)));
        });
        row.team.sync();
    }

    DEVICE Pairs<Real> load_pairs(Line line, int start, lw_pairing pairing, int pair) const {
        const bool is_half = pairing == LW_HALF;
        const int first = start + (is_half ? pair : 2 * pair);
        const Pairs<Real> packs = {line.get<Real>(first),
                                   line.get<Real>(first + (is_half ? rope.length / 2 : LW_PACK))};
        return is_half ? packs : deinterleave(packs);
    }

    DEVICE void store_pairs(int pair, Pairs<Real> y) const {
        const bool is_half = rope.written == LW_HALF;
        const int first = rope.start + (is_half ? pair : 2 * pair);
        if (!is_half)
            y = interleave(y);
        const Line out = row.get_line(LW_ROLE_OUT);
        out.put(first, y.a);
        out.put(first + (is_half ? rope.length / 2 : LW_PACK), y.b);
    }

    DEVICE Pairs<Real> load_table(int role, int pair) const {
        const Line table = row.get_line(role);
        if (!rope.per_pair)
            return load_pairs(table, 0, rope.backward ? rope.read : rope.written, pair);
        const Pack<Real> entries = table.get<Real>(pair);
        return {entries, entries};
    }

    DEVICE void rotate_packs(Line source) const {
        row.for_each_pack(row.columns ? rope.length / 2 : 0, [&](PackIndex pack) {
            const int pair = pack.column;
            const Pairs<Real> x = load_pairs(source, rope.start, rope.read, pair);
            const auto load_cos = [&] { return load_table(LW_ROLE_COS, pair); };
            store_pairs(pair,
                        rotate_pairs(x, load_table(LW_ROLE_SIN, pair), load_cos, rope.backward));
        });
        row.for_each_pack(row.columns - rope.length, [&](PackIndex pack) {
            const int column = pack.column + (pack.column < rope.start ? 0 : rope.length);
            row.get_line(LW_ROLE_OUT).put(column, source.get<Real>(column));
        });
    }

    DEVICE Pack<Real> load_mapped(Line line, int map, int column) const {
        return row.has(map) ? line.gather<Real>(row.get_line(map).get_indices(column))
                            : line.get<Real>(column);
    }

    DEVICE void rotate_by_maps(Line source) const {
        row.for_each_pack([&](PackIndex pack) {
            const int column = pack.column;
            const Pack<uint32_t> partners = row.get_line(LW_ROLE_CROSSED).get_indices(column);
            Pack<Real> y = source.gather<Real>(partners);
            const Pack<Real> sin =
                load_mapped(row.get_line(LW_ROLE_SIN), LW_ROLE_SIN_ENTRY, column);
            each([&](int i) { y[i] *= partners[i] & LW_MAP_NEGATED ? -sin[i] : sin[i]; });
            const Pack<Real> x = load_mapped(source, LW_ROLE_STRAIGHT, column);
            const Pack<Real> cos =
                load_mapped(row.get_line(LW_ROLE_COS), LW_ROLE_COS_ENTRY, column);
            each([&](int i) {
                y[i] = partners[i] & LW_MAP_ROTATED ? fma(x[i], cos[i], y[i]) : x[i];
            });
            row.store(LW_ROLE_OUT, pack, y);
        });
    }

    DEVICE void store() const {
        const Line source =
            row.has(LW_ROLE_WORK) ? row.get_line(LW_ROLE_WORK) : row.get_line(LW_ROLE_X);
        if (row.has(LW_ROLE_CROSSED))
            rotate_by_maps(source);
        else
            rotate_packs(source);
    }
};

} // namespace

const lw_cuda_operator lw_cuda_rope_operator = describe_operator<Rope, 3>();
