/* RoPE by a dense matrix, or of a row too wide for shared memory. A copy of the rows in scratch
 * lets any thread read any element, even in place. */
#include "cuda/kernels/pack.cuh"

namespace {

template <class Real> DEVICE Real *copied_row(const Job &job, int64_t row) {
    return in_global_memory(static_cast<Real *>(job.args.rope.copy)) +
           row * lw_round_up(job.length, LW_PACK);
}

/* NaN for a position outside its table. */
template <class Real> DEVICE Real element(const Job &job, int role, int64_t row, int64_t column) {
    const Operand &operand = operand_of(job, role);
    const char *start = table_row(job, operand, row);
    return start
               ? Real(read_float(job.plane[role].dtype, start + column * operand.stride[job.kept]))
               : NAN;
}

DEVICE int map_entry(const Job &job, int role, int column) {
    return has(job, role) ? reinterpret_cast<const uint16_t *>(operand_of(job, role).data)[column]
                          : column;
}

/* The transposed product takes the sines first. */
DEVICE bool sines_first(const Job &job) {
    return job.args.rope.matrix.data && job.args.rope.backward;
}

template <class Real> __global__ void copy_rows(const Job __grid_constant__ job) {
    for_each_item(job.rows * job.length, [&](int64_t item) {
        const int64_t row = item / job.length, column = item % job.length;
        const Real x = element<Real>(job, LW_ROLE_X, row, column);
        copied_row<Real>(job, row)[column] =
            sines_first(job) ? x * element<Real>(job, LW_ROLE_SIN, row, column) : x;
    });
}

/* One column of the product for several rows, which share each load of the matrix. */
template <class Real>
DEVICE void multiply(const Job &job, int64_t first_row, int column,
                     Real (&sums)[LW_UNSTAGED_ROWS]) {
    const lw_cuda_matrix &matrix = job.args.rope.matrix;
#pragma unroll 1
    for (int k = 0; k < matrix.size; k += LW_PACK) {
        const Pack<Real> entries = load_strided_pack<Real>(
            matrix.data + k * matrix.row_stride + column * matrix.column_stride, matrix.dtype,
            matrix.row_stride, matrix.size - k);
        each<LW_UNSTAGED_ROWS>([&](int r) {
            const Real *row = copied_row<Real>(job, lw_min(first_row + r, job.rows - 1));
            const Chunks<Real> raw = *reinterpret_cast<const Chunks<Real> *>(row + k);
            const Pack<Real> x = keep(raw.pack, matrix.size - k, Real(0));
            each([&](int i) { sums[r] = fma(x[i], entries[i], sums[r]); });
        });
    }
}

template <class Real>
DEVICE Real compute_output(const Job &job, int64_t row, int column, Real product) {
    const Real *copy = copied_row<Real>(job, row);
    const int partner =
        job.args.rope.matrix.data ? LW_MAP_ROTATED : map_entry(job, LW_ROLE_CROSSED, column);
    const Real straight = sines_first(job) ? element<Real>(job, LW_ROLE_X, row, column)
                                           : copy[map_entry(job, LW_ROLE_STRAIGHT, column)];
    if (!(partner & LW_MAP_ROTATED))
        return straight;
    Real crossed = job.args.rope.matrix.data ? product : copy[partner & LW_MAP_INDEX];
    if (!sines_first(job))
        crossed *= element<Real>(job, LW_ROLE_SIN, row, map_entry(job, LW_ROLE_SIN_ENTRY, column));
    const Real cos =
        element<Real>(job, LW_ROLE_COS, row, map_entry(job, LW_ROLE_COS_ENTRY, column));
    return fma(straight, cos, partner & LW_MAP_NEGATED ? -crossed : crossed);
}

template <class Real> __global__ void rotate_rows(const Job __grid_constant__ job) {
    const Operand &out = operand_of(job, LW_ROLE_OUT);
    for_each_item(lw_ceil_div(job.rows, LW_UNSTAGED_ROWS) * job.length, [&](int64_t item) {
        const int64_t first_row = item / job.length * LW_UNSTAGED_ROWS;
        const int column = int(item % job.length);
        Real products[LW_UNSTAGED_ROWS] = {};
        if (job.args.rope.matrix.data)
            multiply(job, first_row, column, products);
#pragma unroll 1
        for (int64_t row = first_row; row < lw_min(first_row + LW_UNSTAGED_ROWS, job.rows); row++) {
            write_float(job.plane[LW_ROLE_OUT].dtype,
                        row_address(job, LW_ROLE_OUT, row) + column * out.stride[job.kept],
                        compute_output(job, row, column, products[0]));
            /* An index that is not a constant would move the array out of the registers. */
            each<LW_UNSTAGED_ROWS - 1>([&](int r) { products[r] = products[r + 1]; });
        }
    });
}

} // namespace

const lw_cuda_kernel lw_cuda_copy_rows_kernel = {address_of(copy_rows<float>),
                                                 address_of(copy_rows<double>)};
const lw_cuda_kernel lw_cuda_rotate_rows_kernel = {address_of(rotate_rows<float>),
                                                   address_of(rotate_rows<double>)};
