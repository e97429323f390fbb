/* How the direct kernels find rows in global memory, and move packs between there and registers. */
#ifndef LW_CUDA_KERNELS_DIRECT_CUH
#define LW_CUDA_KERNELS_DIRECT_CUH

#include "cuda/direct_job.h"
#include "cuda/kernels/pack.cuh"

using DirectJob = lw_cuda_direct_job;

DEVICE bool has(const DirectJob &job, int role) { return job.roles >> role & 1; }
DEVICE int get_dtype(const DirectJob &job, int role) { return job.dtype[lw_cuda_get_slot(role)]; }

DEVICE uint32_t divide(uint32_t index, const lw_cuda_divisor &divisor) {
    return (__umulhi(index, divisor.multiplier) + index) >> divisor.shift;
}

/* A row's coordinates, which all operands share. */
struct RowIndex {
    int32_t outer, middle, inner;
};

DEVICE RowIndex split_index(const DirectJob &job, uint32_t row) {
    const uint32_t line = divide(row, job.inner), outer = divide(line, job.middle);
    return {int32_t(outer), int32_t(line - outer * job.middle.size),
            int32_t(row - line * job.inner.size)};
}

DEVICE int64_t row_offset(const DirectJob &job, int role, RowIndex row) {
    const lw_cuda_view &view = job.view[lw_cuda_get_slot(role)];
    return uint32_t(row.outer) * view.outer_stride + int64_t(row.middle) * view.middle_stride +
           int64_t(row.inner) * view.inner_stride;
}

DEVICE char *row_address(const DirectJob &job, int role, RowIndex row) {
    return in_global_memory(job.view[lw_cuda_get_slot(role)].data + row_offset(job, role, row));
}

struct GroupedRow {
    RowIndex index; /* the first row's unless it is valid */
    bool is_valid;
};

/* The row at `position` in a group of `group_rows`. Consecutive groups are repeats of the same
 * distinct rows. */
DEVICE GroupedRow find_grouped_row(const DirectJob &job, uint32_t group, int group_rows,
                                   int position) {
    const lw_cuda_row_order &order = job.order;
    const uint32_t outer = divide(group, order.repeats),
                   repeat = group - outer * order.repeats.size;
    const uint32_t distinct = outer * group_rows + position;
    const bool is_valid = distinct < order.distinct_rows;
    return {split_index(job, is_valid ? repeat * order.distinct_rows + distinct : 0), is_valid};
}

/* A row of a RoPE table, or null if its position is outside the table. */
DEVICE const char *get_table_row(const DirectJob &job, int role, RowIndex row) {
    if (!has(job, LW_ROLE_POSITIONS))
        return row_address(job, role, row);
    return look_up_position(job.args.rope, role, job.view[lw_cuda_get_slot(role)].data,
                            get_dtype(job, LW_ROLE_POSITIONS),
                            row_address(job, LW_ROLE_POSITIONS, row));
}

/* A pack's bytes, in a type that is known at compile time. */
template <int DTYPE> struct TypedPack {
    static constexpr int SIZE = DTYPE == LW_F32 ? 4 : 2, VECTORS = SIZE * LW_PACK / LW_CHUNK;

    uint4 vector[VECTORS];

    DEVICE void fill(uint32_t word) {
        each<VECTORS>([&](int i) { vector[i] = {word, word, word, word}; });
    }

    DEVICE void load(const void *from) {
        each<VECTORS>(
            [&](int i) { vector[i] = static_cast<const uint4 *>(in_global_memory(from))[i]; });
    }

    DEVICE void store(void *to) const {
        each<VECTORS>([&](int i) { static_cast<uint4 *>(in_global_memory(to))[i] = vector[i]; });
    }

    DEVICE Pack<float> unpack() const {
        if constexpr (DTYPE == LW_F32)
            return Chunks<float>{{vector[0], vector[1]}}.pack;
        else
            return unpack_16bit<float>(DTYPE, vector[0]);
    }

    static DEVICE TypedPack round(const Pack<float> &values) {
        if constexpr (DTYPE == LW_F32) {
            Chunks<float> raw;
            raw.pack = values;
            return {{raw.chunk[0], raw.chunk[1]}};
        } else {
            return {{round_to_16bit(DTYPE, values)}};
        }
    }
};

#endif
