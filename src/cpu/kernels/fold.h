/* The loop that reduces each row of a tile. The order of a row's additions depends on nothing but
 * the regime and the row's length. */
#ifndef LW_CPU_KERNELS_FOLD_H
#define LW_CPU_KERNELS_FOLD_H

#include "cpu/kernels/sweep.h"

/* Rounding errors grow with a chain of additions, so longer sums are compensated. */
enum { CHAIN = 16, ACROSS_CHAIN = 8 };

/* Short lines that go in step, to share the cost of a loop. */
enum { GANG = LANES < 4 ? LANES : 4 };

/* The most results of a fold. A kernel that needs more sets this first. */
#ifndef RESULTS
#define RESULTS 2
#endif

typedef struct sums {
    vec of[RESULTS];
} sums;

typedef enum fold_kind { ONE_MAXIMUM, ONE_SUM, TWO_SUMS, FOUR_SUMS } fold_kind;

/* Takes a spot's vectors into as many totals. */
typedef void fold_step(const void *job, spot here, const facts *row, sums *total);

INLINE int results(fold_kind kind) {
    return kind == FOUR_SUMS ? RESULTS : kind == TWO_SUMS ? 2 : 1;
}
INLINE vec join(fold_kind kind, vec a, vec b) {
    if (kind == ONE_MAXIMUM)
        return v_max(a, b);
    return a + b;
}

INLINE sums join_both(fold_kind kind, sums a, sums b) {
    sums joined = {{join(kind, a.of[0], b.of[0]), v_splat(0)}};
    EACH(r, results(kind) - 1) { joined.of[r + 1] = a.of[r + 1] + b.of[r + 1]; }
    return joined;
}

/* Leaves alone the result that a fold does not have, so that it is never computed. */
INLINE void set(fold_kind kind, sums *to, sums value) {
    EACH(r, results(kind)) { to->of[r] = value.of[r]; }
}

INLINE sums neutral(fold_kind kind) {
    const vec v = v_splat(kind == ONE_MAXIMUM ? -(real)INFINITY : 0);
    return (sums){{v, v}};
}

/* Joins `part` to a total, and what that rounds away to `lost`. */
INLINE void accumulate(fold_kind kind, vec *total, vec *lost, vec part) {
    const vec joined = join(kind, *total, part);
    if (kind != ONE_MAXIMUM)
        *lost += part - (joined - *total);
    *total = joined;
}

/* An infinite total leaves NaN in `lost`. */
INLINE vec restore(fold_kind kind, vec total, vec lost) {
    return kind == ONE_MAXIMUM ? total : v_select(v_equal(lost, lost), total + lost, total);
}

/* ---- Along the vector ------------------------------------------------------------------------ */

/* A short line is summed in one chain, so that it can go in step with others. */
INLINE bool is_short(int64_t width) { return width <= CHAIN * LANES; }
_Static_assert(CHAIN *LANES <= LW_SHORT_LINE, "the planner counts on it");

INLINE sums fold_chain(const sweep *s, fold_kind kind, fold_step *step, int64_t line, facts row,
                       int64_t at, int64_t end) {
    const facts rows[UNROLL] = {row, row, row, row};
    sums part[UNROLL] = {neutral(kind), neutral(kind), neutral(kind), neutral(kind)};
    do
        step(s->job, whole_vectors(line, at, UNROLL), rows, part);
    while ((at += STRIDE) < end);
    return join_both(kind, join_both(kind, part[0], part[1]), join_both(kind, part[2], part[3]));
}

/* The whole strides of a line. */
INLINE sums fold_strides(const sweep *s, fold_kind kind, fold_step *step, int64_t line, facts row,
                         int64_t end) {
    const int64_t chain = kind == ONE_MAXIMUM ? end : CHAIN * STRIDE;
    sums total = neutral(kind), lost = neutral(kind);
    for (int64_t at = 0; at < end; at += chain) {
        const sums part = fold_chain(s, kind, step, line, row, at, lw_min(at + chain, end));
        if (end <= chain)
            return part;
        EACH(i, results(kind)) { accumulate(kind, &total.of[i], &lost.of[i], part.of[i]); }
    }
    EACH(i, results(kind)) { total.of[i] = restore(kind, total.of[i], lost.of[i]); }
    return total;
}

/* Goes on through `lines` lines in step, a vector at a time. */
INLINE void fold_vectors(const sweep *s, fold_step *step, int64_t first, int lines, int64_t at,
                         int64_t end, sums *total) {
    facts row[GANG];
    EACH(i, lines) { row[i] = facts_of_line(s, first + i); }
    const int64_t whole = end & -LANES;
    for (; at < whole; at += LANES)
        step(s->job, (spot){first, at, LANES, lines, .down = true, .whole = true}, row, total);
    if (whole < end)
        step(s->job, (spot){first, whole, (int)(end - whole), lines, .down = true}, row, total);
}

/* An unaligned line spans one more cache line than its steps ask for. */
INLINE void prefetch_ends(const sweep *s, int64_t first, int lines) {
    if (!s->source || !s->source->gaps)
        return;
    const int64_t size = size_of(stored(s->source->dtype));
    EACH(i, lines) {
        prefetch_past(address(s->source, size, one_vector(first + i, s->shape.width, 0), 0),
                      s->source->ahead - 1);
    }
}

/* Folds a line down to one vector. */
INLINE sums fold_line(const sweep *s, fold_kind kind, fold_step *step, int64_t line) {
    const int64_t width = s->widths ? (int64_t)s->widths[line] : s->shape.width;
    const int64_t strides = is_short(width) ? 0 : width & -STRIDE;
    sums total = neutral(kind);
    prefetch_ends(s, line, 1);
    if (strides)
        total = fold_strides(s, kind, step, line, facts_of_line(s, line), strides);
    fold_vectors(s, step, line, 1, strides, width, &total);
    return total;
}

/* Packs `count` vectors into one, a `count`th of it for each, by joining neighbouring lanes. */
INLINE sums pack(fold_kind kind, const sums *given, int count) {
    sums v[GANG] = {neutral(kind)};
    EACH(i, count) { set(kind, &v[i], given[i]); }
    UNROLLED
    for (; count > 1; count /= 2) {
        UNROLLED
        for (int i = 0; i < count; i += 2) {
            EACH(r, results(kind)) { v_unzip(&v[i].of[r], &v[i + 1].of[r]); }
            v[i / 2] = join_both(kind, v[i], v[i + 1]);
        }
    }
    return v[0];
}

/* Gives every lane the result of one line, with the bits that packing it among others would. */
INLINE sums collapse(fold_kind kind, sums line) {
    const sums gang = pack(kind, (const sums[4]){line, line, line, line}, GANG);
    return pack(kind, (const sums[4]){gang, gang, gang, gang}, LANES / GANG);
}

INLINE void put_results(fold_kind kind, sums all, plane *out, int64_t first) {
    EACH(r, results(kind)) { v_put(out[r] + first, all.of[r]); }
}

/* Folds the first `lines` lines, which are short and a multiple of LANES. */
INLINE void fold_short_lines(const sweep *s, fold_kind kind, fold_step *step, int64_t lines,
                             plane *out) {
    for (int64_t first = 0; first < lines; first += LANES) {
        sums gangs[LANES / GANG];
#pragma GCC unroll 1
        for (int g = 0; g < LANES / GANG; g++) {
            sums total[4] = {neutral(kind), neutral(kind), neutral(kind), neutral(kind)};
            prefetch_ends(s, first + g * GANG, GANG);
            fold_vectors(s, step, first + g * GANG, GANG, 0, s->shape.width, total);
            set(kind, &gangs[g], pack(kind, total, GANG));
        }
        put_results(kind, pack(kind, gangs, LANES / GANG), out, first);
    }
}

/* Folds up to LANES lines from `first` on, one by one. */
INLINE void fold_lines(const sweep *s, fold_kind kind, fold_step *step, int64_t first, plane *out) {
    const int count = (int)lw_min(LANES, s->shape.lines - first);
    sums gangs[LANES / GANG], total[GANG];
    for (int i = 0; i < GANG; i++) /* lanes past the last line get whatever is at hand */
        set(kind, &total[i], neutral(kind));
    for (int g = 0; g < LANES / GANG; g++)
        set(kind, &gangs[g], neutral(kind));
    for (unsigned i = 0; i < (unsigned)count; i++) {
        const sums line = fold_line(s, kind, step, first + i);
        if (count == 1) { /* whose result is waited for, so it stays in registers */
            put_results(kind, collapse(kind, line), out, first);
            return;
        }
        set(kind, &total[i % GANG], line);
        if (i % GANG == GANG - 1 || i + 1 == (unsigned)count)
            set(kind, &gangs[i / GANG], pack(kind, total, GANG));
    }
    put_results(kind, pack(kind, gangs, LANES / GANG), out, first);
}

INLINE void fold_along(const sweep *s, fold_kind kind, fold_step *step, plane *out) {
    int64_t first = 0;
    if (LANES > 1 && !s->rare && is_short(s->shape.width) && !s->widths) {
        first = s->shape.lines & -LANES;
        fold_short_lines(s, kind, step, first, out);
    }
    for (; first < s->shape.lines; first += LANES)
        fold_lines(s, kind, step, first, out);
}

/* ---- Across the vector ----------------------------------------------------------------------- */

/* Folds a spot's columns, from its line to `end`, into the totals. */
INLINE void fold_columns(const sweep *s, fold_kind kind, fold_step *step, spot corner, int64_t end,
                         plane *out, plane *lost) {
    facts row[UNROLL];
    sums part[UNROLL];
    EACH(u, corner.count) {
        row[u] = facts_of_columns(s, corner.at + u * LANES);
        part[u] = neutral(kind);
    }
    for (spot here = corner; here.line < end; here.line++)
        step(s->job, here, row, part);

    const int count = results(kind);
    EACH(r, count) {
        real *sum = out[r] + corner.at, *error = lost[r] + corner.at;
        vec total[UNROLL], missing[UNROLL];
        if (corner.line == 0) {
            EACH(u, corner.count) { total[u] = part[u].of[r], missing[u] = v_splat(0); }
        } else {
            EACH(u, corner.count) {
                total[u] = v_get(sum + u * LANES), missing[u] = v_get(error + u * LANES);
                accumulate(kind, &total[u], &missing[u], part[u].of[r]);
            }
        }
        if (end == s->shape.lines) {
            EACH(u, corner.count) { v_put(sum + u * LANES, restore(kind, total[u], missing[u])); }
        } else {
            EACH(u, corner.count) {
                v_put(sum + u * LANES, total[u]), v_put(error + u * LANES, missing[u]);
            }
        }
    }
}

/* Goes through memory in order, with the totals in cache: walking down a column would use a sliver
 * of each page, and at a power-of-two pitch a single cache set. */
INLINE void fold_across(const sweep *s, fold_kind kind, fold_step *step, plane *out, plane *lost) {
    const int64_t width = s->shape.width;
    int64_t line = 0;
    do {
        const int64_t end = lw_min(line + ACROSS_CHAIN, s->shape.lines);
        int64_t at = 0;
        for (; LANES > 1 && at + STRIDE <= width; at += STRIDE)
            fold_columns(s, kind, step, whole_vectors(line, at, UNROLL), end, out, lost);
        for (; at + LANES <= width; at += LANES)
            fold_columns(s, kind, step, whole_vectors(line, at, 1), end, out, lost);
        if (at < width)
            fold_columns(s, kind, step, one_vector(line, at, (int)(width - at)), end, out, lost);
    } while ((line += ACROSS_CHAIN) < s->shape.lines);
}

/* Fills a plane for each result, from number `first` on, up to a whole vector past the last row.
 * `planes` are all of the worker's. */
INLINE void fold(const sweep *s, fold_kind kind, fold_step *step, plane *planes, int first) {
    _Static_assert(RESULTS <= LW_ERROR_PLANES, "each result needs a plane for its errors");
    if (s->shape.across)
        fold_across(s, kind, step, &planes[first], &planes[LW_PLANES]);
    else
        fold_along(s, kind, step, &planes[first]);
}

#endif
