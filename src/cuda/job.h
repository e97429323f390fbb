/* What the host tells a kernel: one struct, passed by value.
 *
 * A block works on a *tile*, which is some rows by one *slice* of their columns. It holds each
 * operand's share of the tile as a *plane* in shared memory, dense and aligned whatever the
 * operand's own layout. A *team* of threads computes on one row of the planes, a *pack* at a time.
 */
#ifndef LW_CUDA_JOB_H
#define LW_CUDA_JOB_H

#include "core/backend.h"

enum {
    LW_WARP = 32,
    LW_BLOCK_THREADS = 256, /* at most */
    LW_PACK = 8,            /* elements */
    LW_CHUNK = 16,          /* bytes of one access */
    LW_BANKS = 128,         /* bytes of shared memory that one cycle reaches */
    LW_PART_BYTES = 64,     /* room for the statistics of one slice of a row */
    LW_MAX_OPERANDS = 10,
    LW_UNSTAGED_ROWS = 8 /* for each thread of lw_cuda_rotate_rows_kernel */
};

/* Shared memory starts with two sets of slots, of LW_PART_BYTES each, in which a team's warps meet.
 * In a cluster, a slot for each of the tile's rows follows. The planes come last. */
enum { LW_MAX_CLUSTER = 16, LW_WARP_SLOTS = 2 * LW_BLOCK_THREADS / LW_WARP };

/* A plane of no operand, in the arithmetic's type, for what the load step computes. */
enum { LW_ROLE_WORK = LW_ROLES, LW_PLANE_ROLES };

/* Each row's largest logit, which softmax writes in place of any output, and its gradient reads. */
enum { LW_ROLE_ROW_MAX = LW_ROLE_MEAN };

/* An irregular rotation is four maps of 16-bit indices, in roles that RoPE has no other use for:
 *
 *     out[j] = x[STRAIGHT[j]] * cos[COS_ENTRY[j]] + x[CROSSED[j]] * sin[SIN_ENTRY[j]]
 *
 * CROSSED also has the two flags. A map that is left out is the identity. */
enum {
    LW_ROLE_STRAIGHT = LW_ROLE_MASK,
    LW_ROLE_CROSSED = LW_ROLE_SINK,
    LW_ROLE_COS_ENTRY = LW_ROLE_MEAN,
    LW_ROLE_SIN_ENTRY = LW_ROLE_VARIANCE
};
enum { LW_MAP_INDEX = LW_MAX_ROTATION - 1, LW_MAP_ROTATED = 1 << 14, LW_MAP_NEGATED = 1 << 15 };

/* index / size is the high half of index * reciprocal, shifted right. */
typedef struct lw_cuda_dimension {
    int64_t size;
    uint64_t reciprocal;
    int32_t shift;
} lw_cuda_dimension;

/* How a tile travels between an operand and its plane. *Aligned* lines are whole chunks. */
typedef enum lw_cuda_route {
    LW_FLAT, /* one aligned line, in memory as in the plane */
    LW_ALIGNED_ROWS,
    LW_DENSE_ROWS,   /* at any offset and of any length */
    LW_SHORT_ROWS,   /* with no gaps between them, so as one line that the plane pads */
    LW_ALIGNED_RUNS, /* a line is one short run of each row: one column, on a strided axis */
    LW_ANY_COLUMNS,  /* a line is one column of many rows */
    LW_ANY_ROWS
} lw_cuda_route;

typedef struct lw_cuda_operand {
    char *data;
    int64_t stride[LW_DIMS];
    int64_t row_stride;    /* the last kept dimension's */
    uintptr_t low, high;   /* all of its bytes if no gap lies between them; else high is 0 */
    uint32_t at, pitch;    /* its plane's */
    int32_t width;         /* if it has a row length of its own, as a table does; else 0 */
    uint32_t half_per_run; /* 2^31 / run, to divide with */
    uint8_t run;           /* the columns of each row in a line that passes through several */
    uint8_t size, route;
    uint8_t lane_bits;            /* 2^lane_bits threads move a line */
    bool even_rows, even_columns; /* one stride steps through all of them */
    bool retained;                /* each tile of a block has the same share of it */
    bool looked_up;               /* a table whose rows the positions pick */
    uint8_t role;
} lw_cuda_operand;

typedef struct lw_cuda_plane {
    uint32_t at, pitch; /* in bytes; all rows share one line if the pitch is 0 */
    uint8_t dtype;
    uint8_t operand; /* its place in the job */
    bool adds;       /* it sums over the block's tiles */
} lw_cuda_plane;

typedef enum lw_cuda_phase {
    LW_ONE_PHASE,    /* a row is in one block, or in one cluster */
    LW_REDUCE_PHASE, /* each slice leaves its statistics in `parts`, for another kernel to merge */
    LW_STORE_PHASE
} lw_cuda_phase;

typedef struct lw_cuda_softmax_args {
    lw_softmax_args given;
    double unit, per_unit; /* in which the logits count */
    float unit_log2;       /* times log2(e) */
    bool capped;
    double scale, cap; /* with the unit and each other folded in */
} lw_cuda_softmax_args;

typedef struct lw_cuda_norm_args {
    lw_norm_args given;
    double correction;
    double min_magnitude; /* scaling up stops there, since by then eps is all that counts */
} lw_cuda_norm_args;

/* M, or M^T in backward, in device memory. */
typedef struct lw_cuda_matrix {
    const char *data;                  /* NULL for a signed permutation */
    int64_t row_stride, column_stride; /* in bytes */
    int32_t dtype, size;
} lw_cuda_matrix;

typedef struct lw_cuda_rope_args {
    lw_cuda_norm_args norm;
    bool backward, per_pair;
    lw_pairing read, written;
    int32_t start, length;
    int64_t table_rows, cos_row_stride, sin_row_stride;
    lw_cuda_matrix matrix;
    int32_t padded_length; /* for lw_cuda_repack_kernel */
    /* For a row that is not staged: */
    void *copy; /* of each row, dense, in the arithmetic's type, padded to whole chunks */
} lw_cuda_rope_args;

/* One pair of a RoPE table's row, and the one or two columns that it goes to. */
typedef struct lw_cuda_pair {
    double frequency;
    int32_t section;
    uint16_t first, second;
} lw_cuda_pair;

typedef struct lw_cuda_tables_args {
    int64_t first_pair, pair_count, section_stride, frequency_stride;
} lw_cuda_tables_args;

typedef union lw_cuda_args {
    lw_cuda_softmax_args softmax;
    lw_cuda_norm_args norm;
    lw_cuda_rope_args rope;
    lw_cuda_tables_args tables;
    lw_welford_args welford;
} lw_cuda_args;

typedef struct lw_cuda_job {
    int64_t rows, length;
    /* Blocks share out the first `period` rows, and each steps on by that many. */
    int64_t period;
    int32_t tile_rows, slice, team_bits;
    uint32_t slices, full_slices;
    int32_t rest;        /* the columns of the slice after those that are full */
    uint32_t part_count; /* of each row, or 0 if there is nothing to merge */
    lw_cuda_phase phase;
    void *parts;
    lw_roles roles;
    /* The operands are in this order: read, written, summed, and those with no plane. */
    int32_t read_end, written_end, summed_end;
    int32_t kept, rank;
    lw_cuda_args args;
    lw_cuda_plane plane[LW_PLANE_ROLES];
    lw_cuda_dimension dimension[LW_DIMS];
    lw_cuda_operand operand[LW_MAX_OPERANDS];
} lw_cuda_job;

/* A launch takes this many pairs in its argument, so that a call needs no upload. */
enum { LW_PAIRS_PER_LAUNCH = 128 };

typedef struct lw_cuda_tables_job {
    lw_cuda_job job;
    lw_cuda_pair pairs[LW_PAIRS_PER_LAUNCH];
} lw_cuda_tables_job;

/* A kernel in each arithmetic. */
typedef struct lw_cuda_kernel {
    const void *f32, *f64;
} lw_cuda_kernel;

typedef struct lw_cuda_operator {
    lw_cuda_kernel tiles;
    const void *merge;
    int32_t blocks, f64_blocks; /* of LW_BLOCK_THREADS, that a multiprocessor's registers hold */
} lw_cuda_operator;

#ifdef __cplusplus
extern "C" {
#endif

extern const lw_cuda_operator lw_cuda_softmax_operator, lw_cuda_softmax_backward_operator,
    lw_cuda_norm_operator, lw_cuda_norm_backward_operator, lw_cuda_mean_var_backward_operator,
    lw_cuda_sum_operator, lw_cuda_rope_operator;
extern const lw_cuda_kernel lw_cuda_copy_rows_kernel, lw_cuda_rotate_rows_kernel;
extern const void *const lw_cuda_welford_kernel;
extern const void *const lw_cuda_tables_kernel;
extern const void *const lw_cuda_repack_kernel;

#ifdef __cplusplus
}
#endif

#endif
