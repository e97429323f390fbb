/* Gradients of operands that broadcast, summed while each tile is in cache.
 *
 * A kernel adds its terms to a small panel of reals, the *recent* ones. That is emptied into
 * *totals* in f64, of the gradient's shape, when the tiles move on to other elements or it has
 * taken in enough. The work is cut into parts that depend on the problem alone, each with a copy of
 * the totals, and the copies are added in order. So no bit depends on the threads. */
#ifndef LW_CPU_SUMS_H
#define LW_CPU_SUMS_H

#include "cpu/tile.h"

enum { LW_SUMS = LW_ROLES - LW_ROLE_WEIGHT_GRAD };

typedef struct lw_sum {
    bool apart[2];  /* by side: whether the recent terms keep its elements apart */
    bool in_bands;  /* lines are summed in bands, and bands in groups of LW_TERM_GROUP lines */
    bool direct;    /* one tile has all the terms of its elements, so there are no totals */
    lw_panel panel; /* of recent terms */
    int64_t recent_at, recent_bytes;
    int64_t totals_at, count, stride[LW_DIMS]; /* in doubles */
    int64_t errors_at; /* from a total to its rounding error, if f64 terms need that; else 0 */
} lw_sum;

typedef struct lw_sums {
    const lw_tiling *tiling;
    lw_roles roles;
    lw_sum of[LW_SUMS];
    int64_t recent_bytes; /* for a worker */
    int64_t count;        /* of the totals in one copy */
    bool spans_blocks;    /* several blocks of a row add to one total */
} lw_sums;

/* The most copies of the totals that are worth zeroing and adding up. */
int64_t lw_most_copies(const lw_problem *problem);

void lw_plan_sums(lw_sums *sums, const lw_tiling *tiling);

/* One worker's recent terms. */
typedef struct lw_tally {
    const lw_sums *sums;
    char *scratch;
    double *totals; /* the copy to empty them into */
    struct lw_recent {
        int64_t target, depth; /* their first total, and how many additions each has had */
        lw_tile shape;
    } recent[LW_SUMS];
} lw_tally;

void lw_tally_init(lw_tally *tally, const lw_sums *sums, char *scratch);

/* The panel to which a tile adds the terms of a gradient; its data is NULL if that is not asked
 * for. Each line is padded by a vector. If it is `uniform`, it takes the sum of each line. */
lw_panel lw_tally_open(lw_tally *tally, const lw_cursor *tile, lw_role role);
void lw_tally_close(lw_tally *tally, const lw_cursor *tile, lw_role role);

/* Empties all that is recent, as must be done before `totals` changes. */
void lw_tally_flush(lw_tally *tally);

/* Adds up the copies of a gradient's totals, and writes it. */
void lw_write_sum(const lw_sums *sums, lw_role role, double *totals, int64_t copies);

#endif
