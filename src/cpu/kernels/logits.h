/* What the kernels of softmax and log-softmax share: their planes, and how x becomes logits. */
#ifndef LW_CPU_KERNELS_LOGITS_H
#define LW_CPU_KERNELS_LOGITS_H

#include "cpu/kernels/elementary.h"
#include "cpu/kernels/fold.h"
#include "cpu/kernels/map.h"

/* The first three are the steps' facts. FACTOR outlives the next reduce, for postponed stores. TOP
 * and REST are an lw_exp_sum. */
enum { VISIBLE = LW_VISIBLE_PLANE, PIVOT, FACTOR, TOP, REST, WINNERS, SINK = LW_SINK_PLANE };

#define MINUS_INFINITY (-(real)INFINITY)

#ifdef LW_STORED
#define PRECISION (LW_STORED == REAL_DTYPE ? FOR_REALS : FOR_16_BITS)
#else
#define PRECISION FOR_REALS
#endif

/* How much a loop does about its logits. Where a simpler form serves, all give the same bits. */
typedef enum form { BARE, PIVOTED, FUSED } form;

typedef struct job {
    form form;
    lw_panel x, mask, out;
    lw_panel kept;    /* the tile's exponentials */
    real *own_pivots; /* what those are relative to */
    exponent_factor to_log2;
    real unit;
    real scale, cap, mask_scale; /* with the unit and each other folded in */
    bool capped, causal, across, saturates;
    lw_postponement postponed;
    int64_t width;
} job;

INLINE bool has_options(const lw_softmax_tile *tile) {
    return tile->unit != 1 || tile->mask.data || (tile->causal && tile->shape.across);
}

INLINE job job_of(const lw_softmax_tile *tile, form how) {
    const lw_softmax_args *args = tile->args;
    const real unit = how == FUSED ? (real)tile->unit : 1;
    const int64_t rows = lw_round_up(lw_tile_rows(tile->shape), LANES);
    return (job){.form = how,
                 .x = tile->x,
                 .mask = tile->mask,
                 .out = tile->out,
                 .kept = {.data = tile->kept ? (char *)((real *)tile->kept + rows) : NULL,
                          .pitch = lw_round_up(tile->shape.width, LANES) * (int64_t)sizeof(real)},
                 .own_pivots = tile->kept,
                 .to_log2 = exponent_factor_of(unit * (real)LOG2_E, LW_HEADROOM),
                 .unit = unit,
                 .scale = (real)(args->scale / (args->softcap != 0 ? args->softcap : tile->unit)),
                 .cap = (real)(args->softcap / tile->unit),
                 .mask_scale = 1 / unit,
                 .capped = args->softcap != 0,
                 .causal = tile->causal,
                 .across = tile->shape.across,
                 .saturates = how == FUSED && tile->saturates,
                 .postponed = tile->postponed,
                 .width = tile->shape.width};
}

/* Only a variant for one type compiles the simpler forms. */
INLINE bool is_plain(const lw_softmax_tile *tile) { return SPECIALISED && !has_options(tile); }

INLINE void apply_mask(const job *j, spot here, vec *z) {
    if (j->mask.dtype == LW_BOOL) {
        EACH(u, here.count) {
            const vmask keeps = v_load_flags(address(&j->mask, 1, here, u), here.lanes);
            z[u] = v_select(keeps, z[u], v_splat(MINUS_INFINITY));
        }
        return;
    }
    vec mask[UNROLL];
    load_as(j->mask.dtype, &j->mask, here, mask);
    EACH(u, here.count) { z[u] = v_fma(mask[u], v_splat(j->mask_scale), z[u]); }
}

INLINE void hide_later_keys(const job *j, spot here, const facts *row, vec *z) {
    EACH(u, here.count) {
        vec key = v_splat((real)here.line);
        if (!j->across)
            key = v_lane_numbers() + (real)(here.at + (here.down ? 0 : u * LANES));
        z[u] = v_select(v_less(key, row[u].of[VISIBLE]), z[u], v_splat(MINUS_INFINITY));
    }
}

/* Whether a causal sweep that cannot stop at the end of each row may still skip this spot. */
INLINE bool is_hidden(const job *j, spot here, const facts *row) {
    if (j->form != FUSED || !j->causal)
        return false;
    vec most = row[0].of[VISIBLE];
    EACH(u, here.count) { most = v_max(most, row[u].of[VISIBLE]); }
    return !v_any(v_less(v_splat((real)(j->across ? here.line : here.at)), most));
}

INLINE void load_logits(const job *j, spot here, const facts *row, vec *z) {
    load(&j->x, here, z);
    if (j->form != FUSED)
        return;
    EACH(u, here.count) { z[u] *= j->scale; }
    if (__builtin_expect(j->capped, false))
        EACH(u, here.count) { z[u] = v_tanh(z[u]) * j->cap; }
    if (j->mask.data)
        apply_mask(j, here, z);
    if (j->causal)
        hide_later_keys(j, here, row, z);
}

/* Folds a tile's logits. Along the vector, it stops where a causal row does. */
INLINE void fold_logits(const lw_softmax_tile *tile, form how, plane *planes, fold_kind kind,
                        fold_step *step, int out) {
    job j = job_of(tile, how);
    sweep s = {&j, tile->shape, planes, .source = kind == ONE_MAXIMUM ? NULL : &j.x};
    if (j.causal && !j.across) {
        s.widths = planes[VISIBLE];
        j.causal = false;
    }
    fold(&s, kind, step, planes, out);
}

INLINE vec sink_at(const lw_softmax_tile *tile, plane *planes, int64_t r) {
    return v_get(planes[SINK] + r) / (real)tile->unit;
}

/* What to subtract from a row's logits: its top, unless that would make -inf into NaN. */
INLINE vec pivot_of(vec top) {
    return v_select(v_equal(top, v_splat(MINUS_INFINITY)), v_splat(0), top);
}

INLINE void map_logits(const lw_softmax_tile *tile, form how, plane *planes, map_step *step) {
    const job j = job_of(tile, how);
    map(&(sweep){&j, tile->shape, planes, .rare = how == FUSED}, step, &j.out);
}

INLINE vec value_if_masked(const lw_softmax_tile *tile) {
    return v_splat(tile->args->zero_masked_rows ? 0 : (real)NAN);
}

/* Fills TOP with each row's largest logit. */
void VARIANT(find_tops)(const lw_softmax_tile *tile, plane *planes);

/* The halves of softmax_reduce and softmax_apply that are about logarithms. */
void VARIANT(sum_losers)(const lw_softmax_tile *tile, plane *planes);
void VARIANT(write_logarithms)(const lw_softmax_tile *tile, plane *planes);

#endif
