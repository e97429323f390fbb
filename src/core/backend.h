/* What operators ask of a back end: a folded problem that has passed every check, and the
 * operator's numbers. A back end refuses only what its device cannot do. */
#ifndef LW_CORE_BACKEND_H
#define LW_CORE_BACKEND_H

#include "core/integers.h"
#include "core/problem.h"
#include "core/rotation.h"

#include <math.h>

typedef enum lw_softmax_output {
    LW_PROBABILITIES,
    LW_LOG_PROBABILITIES,
    LW_LOG_SUM
} lw_softmax_output;

/* X and OUT; maybe MASK, SINK and QUERY.
 *
 * Backward adds GRAD, and maybe MASK_GRAD and SINK_GRAD. With p the probabilities and g GRAD (0 for
 * a log-probability of -inf), the gradients of the logits and of the sink's are
 *
 *     probabilities       p (g - D)   and  -p D,   D = sum(p g)
 *     log-probabilities   g - p D     and  -p D,   D = sum(g)
 *     log-sum             p g         and   p g,   where GRAD has one value a row
 *
 * The mask's is the logits', and x's is that times scale (1 - tanh^2). */
typedef struct lw_softmax_args {
    lw_softmax_output output;
    double scale, softcap;
    int64_t first_visible; /* with QUERY: query q sees first_visible + q keys */
    bool zero_masked_rows;
    bool from_output; /* backward: X is the forward output, and MASK, SINK and QUERY are left out */
} lw_softmax_args;

/* A unit in which scale * x + mask is finite for any finite x and mask. */
static inline double lw_logit_unit(const lw_problem *problem, const lw_softmax_args *args) {
    const bool adds =
        lw_has(problem, LW_ROLE_MASK) && problem->operand[LW_ROLE_MASK].dtype != LW_BOOL;
    if (args->scale == 1 && args->softcap == 0 && !adds)
        return 1;
    const double growth = args->softcap != 0 ? 1 : fabs(args->scale);
    return growth <= 1 ? 2 : ldexp(4, (int)lw_min(ilogb(growth), 1020));
}

/* What a Welford state has besides its first plane, which is the operand. */
typedef struct lw_state_args {
    int64_t count;
    int64_t plane_stride; /* in bytes */
} lw_state_args;

/* X and OUT; maybe WEIGHT, BIAS, RESIDUAL with SUM, MOMENTS, and MOMENTS_OUT to merge into.
 *
 * Backward has X, GRAD and OUT; maybe WEIGHT, MOMENTS, WEIGHT_GRAD, BIAS_GRAD, and as RESIDUAL the
 * sum's gradient. With n the normalised x and g = GRAD (weight + weight_offset),
 *
 *     OUT = rstd (g - mean(g) - n mean(g n)) + RESIDUAL
 *
 * less the first mean unless centred, and less both with MOMENTS. The weight's gradient sums GRAD
 * n, and the bias's GRAD. */
typedef struct lw_norm_args {
    bool centred; /* LayerNorm rather than RMSNorm */
    double eps, weight_offset;
    lw_state_args moments, moments_out;
} lw_norm_args;

/* X; any of MEAN, VARIANCE and MOMENTS_OUT, into which the rows are merged.
 *
 * Backward has X and OUT, and reads the gradients of MEAN and VARIANCE, if they are there:
 *
 *     OUT = MEAN / length + 2 VARIANCE (x - mean) / max(length - correction, 0) */
typedef struct lw_mean_var_args {
    double correction;
    lw_state_args moments_out;
} lw_mean_var_args;

/* X is a state's first plane. Either it merges into MOMENTS_OUT, or OUT gets one statistic. */
typedef struct lw_welford_args {
    lw_state_args x, moments_out;
    lw_statistic statistic;
    double parameter;
} lw_welford_args;

/* X, OUT, COS and SIN, with the last axis as the row; maybe POSITIONS and WEIGHT.
 *
 * Backward is the transposed map, with the output's gradient as X, and has no norm. */
typedef struct lw_rope_args {
    const lw_rotation *rotation;
    bool per_pair;
    int64_t table_rows, cos_row_stride, sin_row_stride; /* with POSITIONS; strides in bytes */
    const lw_norm_args *norm;                           /* NULL for none */
    /* With reads_device_matrix: M in device memory, or NULL data. `rotation` is then LW_DENSE, with
     * no arrays. */
    struct {
        const char *data;
        lw_dtype dtype;
        int64_t row_stride, column_stride; /* in bytes */
    } matrix;
} lw_rope_args;

/* X holds positions, and a row of COS and SIN is the problem's row; maybe FREQUENCIES. */
typedef struct lw_rope_tables_args {
    const lw_rotation *rotation;
    bool per_pair;
    double base;
    const int64_t *sections;
    int64_t section_count;
    int64_t section_stride, frequency_stride; /* in bytes */
} lw_rope_tables_args;

/* The options that are no operands. An operator rejects one that has an effect, unless the back end
 * lists it, so that a back end need not know of an option to be safe from it. */
typedef enum lw_option {
    LW_OPTION_SCALE,
    LW_OPTION_SOFTCAP,
    LW_OPTION_MASKED_ROWS,
    LW_OPTION_EPS,
    LW_OPTION_WEIGHT_OFFSET,
    LW_OPTION_CORRECTION,
    LW_OPTION_PER_PAIR,
    LW_OPTION_FUSED_NORM,
    LW_OPTIONS
} lw_option;

/* An operator that is NULL is refused by name. A problem has something to write, and that of a
 * backward operator has elements. `index` tells devices of one kind apart. */
typedef struct lw_backend {
    lw_status (*probe)(int32_t index);
    lw_status (*allocate)(const lw_context *, int32_t index, size_t bytes, void **data);
    lw_status (*release)(const lw_context *, int32_t index, void *data);
    lw_status (*write)(const lw_context *, int32_t index, void *to, const void *from, size_t bytes);
    lw_status (*read)(const lw_context *, int32_t index, void *to, const void *from, size_t bytes);

    lw_status (*softmax)(const lw_context *, const lw_problem *, const lw_softmax_args *);
    lw_status (*norm)(const lw_context *, const lw_problem *, const lw_norm_args *);
    lw_status (*mean_var)(const lw_context *, const lw_problem *, const lw_mean_var_args *);
    lw_status (*welford)(const lw_context *, const lw_problem *, const lw_welford_args *);
    lw_status (*rope)(const lw_context *, const lw_problem *, const lw_rope_args *);
    lw_status (*rope_tables)(const lw_context *, const lw_problem *, const lw_rope_tables_args *);

    lw_status (*softmax_backward)(const lw_context *, const lw_problem *, const lw_softmax_args *);
    lw_status (*norm_backward)(const lw_context *, const lw_problem *, const lw_norm_args *);
    lw_status (*mean_var_backward)(const lw_context *, const lw_problem *,
                                   const lw_mean_var_args *);
    lw_status (*rope_backward)(const lw_context *, const lw_problem *, const lw_rope_args *);
    /* Sets X to zero: a gradient that is a sum of no terms. */
    lw_status (*clear)(const lw_context *, const lw_problem *);

    uint32_t options;         /* a bit for each lw_option that it takes */
    bool reads_device_matrix; /* rope and rope_backward take lw_rope_args.matrix */
} lw_backend;

extern const lw_backend lw_cpu_backend, lw_cuda_backend, lw_sophgo_backend, lw_ascend_backend;

/* What only the host does. */
lw_status lw_cpu_describe(lw_info *info);
lw_status lw_cpu_lanes_update(const void *chunk, lw_dtype dtype, int64_t length, float r,
                              const lw_lanes *in, const lw_lanes *out);
void lw_cpu_lanes_finalize(const lw_lanes *lanes, const lw_lane_counts *counts, float *mean,
                           float *variance);

static inline int64_t lw_lane_count(const lw_lane_counts *counts, int64_t lane) {
    return counts->per_lane            ? counts->per_lane[lane]
           : lane < counts->head_lanes ? counts->head
                                       : counts->tail;
}

#endif
