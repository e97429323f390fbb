/* Finding an operand's elements in global memory, and taking them one at a time. */
#ifndef LW_CUDA_KERNELS_OPERAND_CUH
#define LW_CUDA_KERNELS_OPERAND_CUH

#include "core/dtype.h"
#include "cuda/job.h"
#include "cuda/kernels/hardware.cuh"

using Job = lw_cuda_job;
using Operand = lw_cuda_operand;

constexpr unsigned WHOLE_WARP = ~0U;

DEVICE bool has(const Job &job, int role) { return job.roles >> role & 1; }

DEVICE int get_dtype(const Job &job, int role) { return job.plane[role].dtype; }

DEVICE const Operand &operand_of(const Job &job, int role) {
    return job.operand[job.plane[role].operand];
}

/* The dimensions that the rows, or the columns, count through. */
struct Axis {
    int outermost, innermost;
    bool even;
};

DEVICE Axis row_axis(const Job &job, const Operand &operand) {
    return {0, job.kept - 1, operand.even_rows};
}

DEVICE Axis column_axis(const Job &job, const Operand &operand) {
    return {job.kept, job.rank - 1, operand.even_columns};
}

/* Where an index is, and how many elements from there on are evenly spaced. */
struct Run {
    int64_t offset, length;
};

DEVICE Run locate(const Job &job, const Operand &operand, Axis axis, int64_t index) {
    if (axis.even)
        return {index * operand.stride[axis.innermost], INT64_MAX};
    Run run = {0, 0};
#pragma unroll 1
    for (int d = axis.innermost; d > axis.outermost; d--) {
        const lw_cuda_dimension &dimension = job.dimension[d];
        const auto outer = int64_t(__umul64hi(index, dimension.reciprocal) >> dimension.shift);
        const int64_t inner = index - outer * dimension.size;
        run.offset += inner * operand.stride[d];
        run.length = d == axis.innermost ? dimension.size - inner : run.length;
        index = outer;
    }
    run.offset += index * operand.stride[axis.outermost];
    return run;
}

DEVICE int64_t row_offset(const Job &job, int role, int64_t row) {
    const Operand &operand = operand_of(job, role);
    return locate(job, operand, row_axis(job, operand), row).offset;
}

DEVICE char *row_address(const Job &job, int role, int64_t row) {
    return in_global_memory(operand_of(job, role).data + row_offset(job, role, row));
}

/* A Welford state's row, whose doubles can then move whole. */
DEVICE char *state_address(const Job &job, int role, int64_t row) {
    return static_cast<char *>(__builtin_assume_aligned(row_address(job, role, row), 8));
}

DEVICE lw_state_args aligned(lw_state_args state) {
    return {state.count, state.plane_stride & -int64_t(sizeof(double))};
}

/* Each case tells the compiler its alignment, without which the element would move in bytes. */
DEVICE double read_float(int dtype, const char *from) {
    switch (dtype) {
    case LW_F32: return lw_read(LW_F32, __builtin_assume_aligned(from, 4));
    case LW_F64: return lw_read(LW_F64, __builtin_assume_aligned(from, 8));
    case LW_F16: return from_f16_pair(*reinterpret_cast<const uint16_t *>(from)).x;
    default: return lw_read(LW_BF16, __builtin_assume_aligned(from, 2));
    }
}

DEVICE int64_t read_integer(int dtype, const char *from) {
    return dtype == LW_I32 ? *reinterpret_cast<const int32_t *>(from)
                           : *reinterpret_cast<const int64_t *>(from);
}

DEVICE void write_float(int dtype, char *to, double value) {
    switch (dtype) {
    case LW_F32: return lw_write(LW_F32, __builtin_assume_aligned(to, 4), value);
    case LW_F64: return lw_write(LW_F64, __builtin_assume_aligned(to, 8), value);
    default:
        const float odd = lw_f64_to_odd_f32(value);
        *reinterpret_cast<uint16_t *>(to) =
            uint16_t(dtype == LW_F16 ? to_f16_pair(odd, 0) : to_bf16_pair(odd, 0));
    }
}

/* The row of a RoPE table that a position picks, or null if it is outside the table. */
DEVICE char *look_up_position(const lw_cuda_rope_args &rope, int role, char *table, int dtype,
                              const char *entry) {
    const int64_t position = read_integer(dtype, entry);
    if (position < 0 || position >= rope.table_rows)
        return nullptr;
    return table + position * (role == LW_ROLE_COS ? rope.cos_row_stride : rope.sin_row_stride);
}

/* A row of any operand, which is null as above. */
DEVICE char *table_row(const Job &job, const Operand &table, int64_t row) {
    if (!table.looked_up)
        return table.data + locate(job, table, row_axis(job, table), row).offset;
    return look_up_position(job.args.rope, table.role, table.data,
                            job.plane[LW_ROLE_POSITIONS].dtype,
                            row_address(job, LW_ROLE_POSITIONS, row));
}

/* The whole of a kernel, whose grid of any size goes through `count` items. */
template <class Step> DEVICE void for_each_item(int64_t count, Step step) {
    wait_for_previous_kernel();
    const int64_t threads = int64_t(gridDim.x) * blockDim.x;
    for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += threads)
        step(i);
}

template <class Kernel> const void *address_of(Kernel *kernel) {
    return reinterpret_cast<const void *>(kernel);
}

#endif
