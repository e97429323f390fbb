/* The argument of the direct kernels, which move contiguous rows between global memory and
 * registers with no staging. Each role has a fixed slot, so that a kernel finds its operands at
 * constant offsets. */
#ifndef LW_CUDA_DIRECT_JOB_H
#define LW_CUDA_DIRECT_JOB_H

#include "cuda/job.h"

enum {
    LW_DIRECT_SLOTS = 5,
    LW_MAX_DIRECT_ROWS = 1 << 30, /* so that an index past the last is still under 2^31 */
};

LW_INLINE int lw_cuda_get_slot(int role) {
    switch (role) {
    case LW_ROLE_X: return 0;
    case LW_ROLE_OUT: return 1;
    case LW_ROLE_COS: return 2;
    case LW_ROLE_SIN: return 3;
    default: return 4; /* the positions */
    }
}

/* For an index under 2^31: index / size = (high half of index * multiplier + index) >> shift. */
typedef struct lw_cuda_divisor {
    uint32_t size, multiplier, shift;
} lw_cuda_divisor;

/* Rows lie along up to three dimensions. The strides are in bytes. */
typedef struct lw_cuda_view {
    char *data;
    int64_t outer_stride;
    int32_t middle_stride, inner_stride;
} lw_cuda_view;

/* RoPE's rows are `repeats` copies, such as heads, of `distinct_rows` rows that differ in their
 * tables, such as tokens. Neighbouring warps take the same tokens, and share the tables in L1. */
typedef struct lw_cuda_row_order {
    uint32_t distinct_rows;
    lw_cuda_divisor repeats;
} lw_cuda_row_order;

/* x @ M on tensor cores. x and M are split into 16-bit terms whose sums are exact. */
enum {
    LW_MATRIX_CHUNK = 32,     /* columns that four lanes load as one vector each */
    LW_MATRIX_GROUP_ROWS = 8, /* a warp's tile is two such groups */
    LW_MATRIX_SIZES = 3,      /* kernels for 2, 4 and 8 chunks */
    LW_MAX_TERMS = 3          /* of bf16, for the 24 bits of an f32 */
};

/* f16, where x and M are exact in it. Else the number of bf16 terms of x, or in backward of x *
 * sin. */
typedef enum lw_cuda_matrix_mode {
    LW_MATRIX_F16,
    LW_ONE_TERM,
    LW_TWO_TERMS,
    LW_THREE_TERMS,
    LW_MATRIX_MODES
} lw_cuda_matrix_mode;

typedef struct lw_cuda_matrix_plan {
    uint32_t tile_count;
    int32_t active_warps; /* of each block; the others only help to load M */
    int32_t matrix_terms;
    int32_t resident_chunks; /* of M's columns, that shared memory holds at once */
} lw_cuda_matrix_plan;

typedef struct lw_cuda_direct_job {
    uint32_t row_count;
    int32_t length;
    lw_roles roles;
    lw_cuda_divisor middle, inner;
    uint8_t dtype[LW_DIRECT_SLOTS];
    lw_cuda_matrix_plan matrix;
    lw_cuda_view view[LW_DIRECT_SLOTS];
    lw_cuda_row_order order;
    lw_cuda_args args;
} lw_cuda_direct_job;

/* For rows of up to `chunks` chunks. One block fills a multiprocessor. */
typedef struct lw_cuda_matrix_kernel {
    const void *function;
    int32_t chunks, threads;
} lw_cuda_matrix_kernel;

#ifdef __cplusplus
extern "C" {
#endif

extern const lw_cuda_matrix_kernel lw_cuda_rope_matrix_kernels[LW_MATRIX_MODES][LW_MATRIX_SIZES];

#ifdef __cplusplus
}
#endif

#endif
