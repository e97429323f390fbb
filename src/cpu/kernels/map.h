/* The loop that writes each element of a tile. It cuts the tile into bands of lines, and each band
 * into strips one spot wide, so that what the lines share is loaded once for a strip. */
#ifndef LW_CPU_KERNELS_MAP_H
#define LW_CPU_KERNELS_MAP_H

#include "cpu/kernels/sweep.h"

/* Gives the values of a spot's vectors. */
typedef void map_step(const void *job, spot here, const facts *row, vec *y);

/* If the sweep has `terms`, the step also adds to these, which run down a strip in registers. */
INLINE vec *sums_after(vec *y, int k) { return y + (1 + k) * UNROLL; }

INLINE bool takes_elements(const lw_panel *terms) { return terms->data && !terms->uniform; }

/* Each has a loop of its own. Sides are the same on all the lines of a band, unless BY_LINE. */
typedef enum band_kind { ONE_LINE, ALONG, ACROSS, ACROSS_SIDES_BY_LINE } band_kind;

enum { SHORT_LINES_BAND = 64 };

typedef struct band {
    const sweep *sweep;
    const lw_panel *out;
    band_kind kind;
    int64_t first, end; /* its lines */
    facts shared;       /* those that hold for all of it */
} band;

INLINE bool is_across(band_kind kind) { return kind == ACROSS || kind == ACROSS_SIDES_BY_LINE; }

/* What holds all the way down a strip. */
INLINE void facts_of_strip(const band *b, spot top, facts *row) {
    const sweep *s = b->sweep;
    EACH(u, top.count) {
        row[u] = b->shared;
        if (is_across(b->kind))
            row[u] = facts_of_columns(s, top.at + u * LANES);
    }
    EACH(k, SIDES) {
        vec side[UNROLL] = {b->shared.side[k], b->shared.side[k], b->shared.side[k],
                            b->shared.side[k]};
        if (s->sides && b->kind != ACROSS_SIDES_BY_LINE && !s->sides[k].uniform)
            load_side(&s->sides[k], top, side);
        EACH(u, top.count) { row[u].side[k] = side[u]; }
    }
}

INLINE void map_strip(const band *b, map_step *step, spot here) {
    const sweep *s = b->sweep;
    facts row[UNROLL];
    facts_of_strip(b, here, row);
    vec y[(1 + SIDES) * UNROLL];
    EACH(i, SIDES * UNROLL) { y[UNROLL + i] = v_splat(0); }
    do {
        EACH(u, here.count) {
            if (b->kind == ALONG)
                EACH(i, FACTS) { row[u].of[i] = facts_of_line(s, here.line).of[i]; }
            if (b->kind == ACROSS_SIDES_BY_LINE)
                EACH(k, SIDES) {
                    row[u].side[k] =
                        v_splat((real)lw_read(REAL_DTYPE, address(&s->sides[k], 0, here, 0)));
                }
        }
        step(s->job, here, row, y);
        deliver(b->out, here, y);
    } while (b->kind != ONE_LINE && ++here.line < b->end);
    here.line = b->first;
    EACH(k, SIDES) {
        if (s->terms && takes_elements(&s->terms[k]))
            add_to_terms(&s->terms[k], here, sums_after(y, k));
    }
}

/* An element's value does not depend on its lane, so a long line is cut to suit the output's cache
 * lines: stores that straddle two are slow, and streaming needs whole ones. */
INLINE void map_band(band *b, map_step *step) {
    const sweep *s = b->sweep;

    EACH(k, SIDES) {
        if (s->sides && b->kind != ACROSS_SIDES_BY_LINE && s->sides[k].uniform) {
            load_side(&s->sides[k], one_vector(b->first, 0, 1), &b->shared.side[k]);
            b->shared.side[k] = v_spread_first(b->shared.side[k]);
        }
    }
    const int64_t width = s->shape.width;
    int64_t head = 0, end = width;
    if (LANES > 1 && (b->out->stream || width >= 4 * STRIDE)) {
        const lw_panel *out = b->out;
        const int64_t size = size_of(stored(out->dtype));
        const char *start = out->data + b->first * out->pitch;
        head = lw_min(elements_to_cache_line(out, b->first), width);
        if (out->stream)
            end -= (width - head) & (LW_CACHE_LINE / size - 1);
        for (int64_t i = 0; end < width && i < b->end - b->first; i++)
            __builtin_prefetch(start + i * out->pitch + end * size, 1);
    }
    /* Partial vectors up to `head`, whole ones up to `end`, then partial ones again: written as one
     * loop, so that each kind of strip is compiled once. */
    for (int64_t at = 0;;) {
        if (at >= head) {
            for (; LANES > 1 && at <= end - STRIDE; at += STRIDE)
                map_strip(b, step, whole_vectors(b->first, at, UNROLL));
            if (LANES > 1 && b->kind != ONE_LINE &&
                at <= end - 2 * LANES) { /* which may be a cache line */
                map_strip(b, step, whole_vectors(b->first, at, 2));
                at += 2 * LANES;
            }
            for (; at <= end - LANES; at += LANES)
                map_strip(b, step, whole_vectors(b->first, at, 1));
            if (LANES == 1 || at == width)
                return;
        }
        const int lanes = (int)lw_min(LANES, (at < head ? head : width) - at);
        map_strip(b, step, one_vector(b->first, at, lanes));
        at += lanes;
    }
}

INLINE void map_bands(const sweep *s, band_kind kind, int64_t height, map_step *step,
                      const lw_panel *out) {
    for (int64_t first = 0; first < s->shape.lines; first += height) {
        EACH(k, SIDES) {
            if (s->terms && first % LW_TERM_GROUP == 0 && first && s->terms[k].group_pitch)
                s->terms[k].data += s->terms[k].group_pitch;
        }
        map_band(&(band){s, out, kind, first, lw_min(first + height, s->shape.lines),
                         facts_of_line(s, kind == ONE_LINE ? first : 0)},
                 step);
    }
}

INLINE bool sums_columns(const sweep *s) {
    return s->terms && (takes_elements(&s->terms[0]) || takes_elements(&s->terms[1]));
}

/* Streamed lines share a band only if they are cut alike. Long ones are few, for memory's sake. */
INLINE int64_t band_height(const sweep *s, const lw_panel *out) {
    if (out->stream && out->pitch % LW_CACHE_LINE)
        return 1;
    if (s->shape.width <= LW_BANDED_VECTORS * LANES)
        return sums_columns(s) ? LW_SHORT_TERMS_BAND : SHORT_LINES_BAND;
    return LW_BAND * (size_of(stored(out->dtype)) == 2 ? 2 : 1);
}

INLINE bool terms_vary(const sweep *s) {
    bool vary = false;
    EACH(k, SIDES) { vary |= s->terms && takes_elements(&s->terms[k]) && s->terms[k].pitch; }
    return vary;
}

INLINE bool sides_vary(const sweep *s) {
    return terms_vary(s) || (s->sides && (s->sides[0].pitch || s->sides[1].pitch));
}

INLINE bool is_real_by_line(const lw_panel *side) {
    return side->uniform && side->dtype == REAL_DTYPE;
}

INLINE void map_along(const sweep *s, map_step *step, const lw_panel *out) {
    const bool shares =
        sums_columns(s) || (s->sides && !(s->sides[0].uniform && s->sides[1].uniform));
    const bool banded = s->shape.lines > 1 && !s->unbanded && !sides_vary(s) &&
                        (shares || s->shape.width < 4 * STRIDE);
    const int64_t height = banded ? band_height(s, out) : 1;
    if (height == 1 && !s->rare)
        map_bands(s, ONE_LINE, 1, step, out);
    else
        map_bands(s, ALONG, height, step, out);
}

INLINE void map(const sweep *s, map_step *step, const lw_panel *out) {
    if (!s->shape.across)
        map_along(s, step, out);
    else if (s->sides && !s->rare && !terms_vary(s) && is_real_by_line(&s->sides[0]) &&
             is_real_by_line(&s->sides[1]))
        map_bands(s, ACROSS_SIDES_BY_LINE, band_height(s, out), step, out);
    else
        map_bands(s, ACROSS, sides_vary(s) ? 1 : band_height(s, out), step, out);
}

/* For a step that uses no facts. */
INLINE void map_elements(const void *job, lw_tile shape, bool rare, map_step *step,
                         const lw_panel *out) {
    map_along(&(sweep){job, shape, .factless = true, .rare = rare}, step, out);
}

#endif
