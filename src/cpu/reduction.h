/* Runs an operator that reduces each row and then, maybe, rewrites it.
 *
 * A row of one block is reduced and written while its tile is in cache. A longer row is reduced
 * block by block, merged pairwise in f64, and swept again. The blocks and the tree of merges depend
 * on the row alone, so its bits do not depend on the other rows or the threads. */
#ifndef LW_CPU_REDUCTION_H
#define LW_CPU_REDUCTION_H

#include "cpu/sums.h"

typedef struct lw_worker {
    lw_cursor tile;
    const struct lw_reduction *reduction;
    void *planes;
    lw_stats *stats; /* room for each of the tile's rows */
    int64_t block;
    int64_t rows_left;         /* after the tile, in a small share of a call; else INT64_MAX */
    bool whole_rows;           /* reduce and apply come together, for rows of one block */
    void *kept;                /* room for what reduce leaves for apply, or NULL */
    bool pivots_differ;        /* among the blocks that are kept */
    lw_postponement postponed; /* reduce is to write the output of the piece before, which is at: */
    int64_t postponed_at;
    union {
        lw_softmax_tile softmax;
        lw_norm_tile norm;
    } task; /* for the kernels */

    /* For gradients: */
    lw_gradient_tile gradient;
    lw_tally tally;
    lw_panel spare; /* room for a tile of reals, if the reduction needs it */
} lw_worker;

/* The steps of an operator. Each works on the worker's tile and planes. */
typedef struct lw_steps {
    void (*begin)(lw_worker *);    /* fills in what the task has for all tiles */
    bool (*shortcut)(lw_worker *); /* optional: does all the steps for whole rows, or declines */
    void (*reduce)(lw_worker *);
    void (*recall)(lw_worker *);   /* if there is no `reduce`: fetches the rows' statistics */
    void (*report)(lw_worker *);   /* optional: writes what the statistics give for each row */
    void (*apply)(lw_worker *);    /* optional: writes the tile */
    bool (*postpone)(lw_worker *); /* optional: agrees to leave that to the next piece's reduce */

    void (*widen)(lw_worker *, lw_stats *);
    void (*narrow)(lw_worker *, const lw_stats *);
    void (*merge)(const struct lw_reduction *, lw_stats *, const lw_stats *later, int64_t rows);
} lw_steps;

typedef struct lw_reduction {
    const lw_steps *steps;
    const lw_isa *isa;
    const lw_kernels *kernels;
    const void *args;
    unsigned side_types;  /* as in lw_tiling */
    lw_roles by_row;      /* those of LW_PANEL_ROLES that have only one value a row */
    bool exponential;     /* softmax: dearer, flushes subnormals, and is never regrouped */
    bool keeps;           /* a real for each element saves apply some work */
    bool prefetches_late; /* as in lw_tiling */
    bool needs_spare;
} lw_reduction;

lw_status lw_run_reduction(const lw_context *context, const lw_problem *problem,
                           const lw_reduction *reduction);

static inline int64_t lw_rows_of(const lw_worker *worker) { return worker->tile.count[LW_ROWS]; }
static inline const lw_kernels *lw_kernels_of(const lw_worker *worker) {
    return worker->reduction->kernels;
}
static inline const lw_problem *lw_problem_of(const lw_worker *worker) {
    return worker->tile.tiling->problem;
}

/* Whether apply finds its task as reduce has just left it. */
static inline bool lw_follows_reduce(const lw_worker *worker) {
    return worker->whole_rows && worker->reduction->steps->reduce;
}

static inline void *lw_plane(const lw_worker *worker, int index) {
    return (char *)worker->planes + (int64_t)index * LW_PLANE_BYTES;
}

static inline char *lw_plane_entry(const lw_worker *worker, int index, int64_t row) {
    return (char *)lw_plane(worker, index) + row * lw_dtype_size(lw_problem_of(worker)->arithmetic);
}

static inline double lw_read_plane(const lw_worker *worker, int index, int64_t row) {
    return lw_read(lw_problem_of(worker)->arithmetic, lw_plane_entry(worker, index, row));
}

static inline void lw_write_plane(const lw_worker *worker, int index, int64_t row, double value) {
    lw_write(lw_problem_of(worker)->arithmetic, lw_plane_entry(worker, index, row), value);
}

#endif
