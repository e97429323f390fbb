/* What the two loops of every kernel share. A fold (fold.h) reduces each row of a tile, and a map
 * (map.h) writes each element. An operator plugs in a step, and the compiler inlines it. A step
 * handles a *spot* of up to UNROLL vectors, so it asks about options and types once for all of
 * them.
 *
 * A step never learns whether rows lie along the vector or across it. It is handed `facts` about
 * the row of each lane, read from planes, and a fold's results go back into planes. So all work
 * that is done once for a row is done for LANES rows at a time, by the same code in both regimes.
 */
#ifndef LW_CPU_KERNELS_SWEEP_H
#define LW_CPU_KERNELS_SWEEP_H

#include "cpu/kernels/spot.h"

typedef real plane[LW_PLANE_BYTES / sizeof(real)];

/* A kernel that needs more sets this first. */
#ifndef FACTS
#define FACTS 4
#endif

enum { SIDES = 2 };

/* What a step does not use is never loaded. */
typedef struct facts {
    vec of[FACTS], side[SIDES];
} facts;

/* A step's `job` is a local copy, so that its fields stay in registers across stores. */
typedef struct sweep {
    const void *job;
    lw_tile shape;
    plane *facts;           /* FACTS planes */
    bool factless;          /* in which case there need be none */
    const lw_panel *source; /* for a fold whose step prefetches x: its panel, or NULL */
    const real *widths;     /* for a fold along lines that are shorter than the tile, or NULL */
    const lw_panel *sides;  /* for a map: SIDES panels that its step gets as facts, or NULL */
    bool unbanded;          /* a map along the vector writes each line by itself */
    bool rare;              /* not worth the loops that only make some shapes quicker */
    /* For a map whose step sums too: SIDES panels to add that to, or NULL. The map advances them
     * from group to group. */
    lw_panel *terms;
} sweep;

INLINE facts facts_of_line(const sweep *s, int64_t line) {
    facts row = {{v_splat(0)}, {v_splat(0)}};
    EACH(i, FACTS) { row.of[i] = v_splat(s->factless ? 0 : s->facts[i][line]); }
    return row;
}

INLINE facts facts_of_columns(const sweep *s, int64_t at) {
    facts row = {{v_splat(0)}, {v_splat(0)}};
    EACH(i, FACTS) { row.of[i] = v_get(s->facts[i] + at); }
    return row;
}

/* 0 where low < v < high, and 1 elsewhere, as for NaN. */
INLINE vec outside(vec v, real low, real high) {
    const vec above = v_select(v_less(v, v_splat(high)), v_splat(0), v_splat(1));
    return v_select(v_less(v_splat(low), v), above, v_splat(1));
}

/* The rows from r on that a tile has, of those where `wanted` is positive. */
INLINE vmask among_rows(lw_tile shape, int64_t r, vec wanted) {
    return v_less(v_splat(0), v_keep(wanted, (int)lw_min(LANES, lw_tile_rows(shape) - r), 0));
}

#endif
