/* The kernels with a thread for each item and nothing to reduce. */
#include "core/state.h"
#include "cuda/kernels/operand.cuh"

namespace {

/* Merges a Welford state into another, or reads one of its statistics. */
__global__ void welford(const Job __grid_constant__ job) {
    const lw_welford_args &args = job.args.welford;
    for_each_item(job.rows, [&](int64_t row) {
        const lw_moments m = lw_load_state(state_address(job, LW_ROLE_X, row), aligned(args.x));
        if (has(job, LW_ROLE_MOMENTS_OUT))
            lw_merge_into_state(state_address(job, LW_ROLE_MOMENTS_OUT, row),
                                aligned(args.moments_out), m);
        else
            write_float(job.plane[LW_ROLE_OUT].dtype, row_address(job, LW_ROLE_OUT, row),
                        lw_moments_read(m, args.statistic, args.parameter));
    });
}

DEVICE void write_pair(const Job &job, int role, int64_t row, lw_cuda_pair pair, double value) {
    char *start = row_address(job, role, row);
    const int64_t stride = operand_of(job, role).stride[job.kept];
    write_float(job.plane[role].dtype, start + pair.first * stride, value);
    if (pair.second != pair.first)
        write_float(job.plane[role].dtype, start + pair.second * stride, value);
}

__global__ void rope_tables(const lw_cuda_tables_job __grid_constant__ tables) {
    const Job &job = tables.job;
    const lw_cuda_tables_args &args = job.args.tables;
    for_each_item(job.rows * args.pair_count, [&](int64_t item) {
        const int64_t row = item / args.pair_count, index = item % args.pair_count;
        lw_cuda_pair pair = tables.pairs[index];
        if (has(job, LW_ROLE_FREQUENCIES))
            pair.frequency = read_float(job.plane[LW_ROLE_FREQUENCIES].dtype,
                                        operand_of(job, LW_ROLE_FREQUENCIES).data +
                                            (args.first_pair + index) * args.frequency_stride);
        const int dtype = job.plane[LW_ROLE_X].dtype;
        const char *entry = row_address(job, LW_ROLE_X, row) + pair.section * args.section_stride;
        const double position = lw_dtype_in(lw_dtype(dtype), LW_INTEGERS)
                                    ? double(read_integer(dtype, entry))
                                    : read_float(dtype, entry);
        double sine, cosine;
        sincos(position * pair.frequency, &sine, &cosine);
        write_pair(job, LW_ROLE_COS, row, pair, cosine);
        write_pair(job, LW_ROLE_SIN, row, pair, sine);
    });
}

/* Converts X to OUT, and pads each row with zeros to `padded_length`.
 * A position outside a table gives NaN. */
__global__ void repack_rows(const Job __grid_constant__ job) {
    const lw_cuda_rope_args &rope = job.args.rope;
    const Operand &from = operand_of(job, LW_ROLE_X), &to = operand_of(job, LW_ROLE_OUT);
    const int64_t width = rope.padded_length;
    for_each_item(job.rows * width, [&](int64_t item) {
        const int64_t row = item / width, column = item % width;
        const char *start = table_row(job, from, row);
        const double value =
            column >= job.length ? 0
            : start ? read_float(get_dtype(job, from.role), start + column * from.stride[job.kept])
                    : NAN;
        write_float(get_dtype(job, to.role), table_row(job, to, row) + column * to.stride[job.kept],
                    value);
    });
}

} // namespace

const void *const lw_cuda_welford_kernel = address_of(welford);
const void *const lw_cuda_repack_kernel = address_of(repack_rows);
const void *const lw_cuda_tables_kernel = address_of(rope_tables);
