/* A norm's gradients in two sweeps over a tile. With g the output's gradient times the weight, the
 * first finds the sums of g and g * d beside the norm's own. The second writes x's gradient, and
 * sums the terms of the weight's and the bias's down each strip. */
#define FACTS 6
#define RESULTS 4

#include "cpu/kernels/deviations.h"
#include "cpu/kernels/fold.h"
#include "cpu/kernels/map.h"

/* SUM_GD is that of g * (d - OFFSET). Once the sums are those of whole rows, the means of g and of
 * g times the normalised row replace two planes that have served. */
enum { SUM_G = LW_GRADIENT_PLANE, SUM_GD, LINE_SUMS, MEAN_G = SPREAD, MEAN_GN = OFFSET };

/* The kernels are accurate while the mean of |g| stays between these, with and without the gain. */
#define MIN_GRADIENT ((real)(LW_WIDE ? 0x1p-500 : 0x1p-110))
#define MAX_GRADIENT ((real)(LW_WIDE ? 0x1p500 : 0x1p80))

typedef struct job {
    lw_panel x, grad, residual, out, sides[SIDES], terms[SIDES];
    real weight_offset;
    plane *planes;
    bool across;
} job;

INLINE job job_of(const lw_norm_tile *tile, const lw_gradient_tile *gradient, plane *planes) {
    static const real one = 1;
    return (job){tile->x,
                 gradient->grad,
                 gradient->residual,
                 tile->out,
                 {or_constant(tile->weight, &one), or_constant((lw_panel){0}, &one)},
                 {gradient->terms[WEIGHT], gradient->terms[BIAS]},
                 (real)tile->args->weight_offset,
                 planes,
                 tile->shape.across};
}

/* ---- The sums of a row ----------------------------------------------------------------------- */

INLINE void load_weights(const lw_panel *weight, spot here, vec *w) {
    if (!weight->uniform) {
        load_known(REAL_DTYPE, weight, here, w);
        return;
    }
    EACH(u, here.count) { w[u] = v_splat((real)lw_read(REAL_DTYPE, address(weight, 0, here, u))); }
}

/* Adds to results `first` and the next. */
INLINE void add_products_of(const job *j, spot here, const vec *d, int first, sums *total) {
    vec g[UNROLL], w[UNROLL];
    fetch(&j->grad, here, g);
    load_weights(&j->sides[WEIGHT], here, w);
    EACH(u, here.count) {
        g[u] = v_keep(g[u] * (w[u] + j->weight_offset), here.lanes, 0);
        total[u].of[first] += g[u];
        total[u].of[first + 1] = v_fma(g[u], d[u], total[u].of[first + 1]);
    }
}

INLINE void add_products(const void *context, spot here, const facts *row, sums *total) {
    const job *j = context;
    vec d[UNROLL];
    load(&j->x, here, d);
    to_deviations(here, row, d);
    add_products_of(j, here, d, 0, total);
}

/* The norm's first try and the above in one, which gives a plain row the same bits. */
INLINE void add_all_plainly(const void *context, spot here, const facts *row, sums *total) {
    const job *j = context;
    (void)row;
    vec x[UNROLL];
    fetch(&j->x, here, x);
    EACH(u, here.count) {
        x[u] = v_in_register(x[u]);
        total[u].of[0] = v_fma(x[u], x[u], total[u].of[0]);
        total[u].of[1] += x[u];
    }
    add_products_of(j, here, x, 2, total);
}

static void sum_products(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                         plane *planes) {
    const job j = job_of(tile, gradient, planes);
    fold(&(sweep){&j, tile->shape, planes, .source = &j.grad}, TWO_SUMS, add_products, planes,
         SUM_G);
}

INLINE bool put_range_flags(plane *planes, int64_t rows, int64_t r, vec flags) {
    v_put(planes[LW_RANGE_FLAG_PLANE] + r, flags);
    return v_any(among_rows((lw_tile){rows, 0, false}, r, flags));
}

/* The sums bound the mean of |g| from below, and are not finite after an overflow. A row that was
 * scaled down is flagged too: a huge g that cancels in the sums could overflow before SCALE. */
INLINE bool flag_rows(plane *planes, int64_t rows, int64_t r, real length) {
    const vec gain = v_get(planes[GAIN] + r), scale = v_get(planes[SCALE] + r);
    const vec size = v_abs(v_get(planes[SUM_G] + r)) + v_abs(v_get(planes[SUM_GD] + r) * gain);
    const vec min_size = v_max(gain, v_splat(1)) * (MIN_GRADIENT * length);
    const vec large = size * v_max(v_splat(1), gain * scale);
    vec flags = v_select(v_less(large, v_splat(MAX_GRADIENT * length)), v_splat(0), v_splat(1));
    flags = v_select(v_less(min_size, size * v_min(gain, v_splat(1))), flags, v_splat(1));
    return put_range_flags(planes, rows, r, v_select(v_less(scale, v_splat(1)), v_splat(1), flags));
}

bool VARIANT(norm_gradient_reduce)(lw_norm_tile *tile, const lw_gradient_tile *gradient,
                                   void *statistics) {
    _Static_assert(SUM_G == SPREAD + 2, "one fold fills all four");
    plane *planes = statistics;
    const bool at_once = REGISTERS >= 32;
    if (at_once) {
        const job j = job_of(tile, gradient, planes);
        fold(&(sweep){&j, tile->shape, planes, .source = &j.x}, FOUR_SUMS, add_all_plainly, planes,
             SPREAD);
        VARIANT(norm_conclude)(tile, planes);
    } else {
        VARIANT(norm_reduce)(tile, planes);
    }
    if (!at_once || !tile->plain)
        sum_products(tile, gradient, planes);
    const int64_t rows = lw_tile_rows(tile->shape);
    const real length = (real)lw_tile_length(tile->shape);
    const bool centred = tile->args->centred;
    bool flagged = false;
    for (int64_t r = 0; r < rows; r += LANES) {
        if (centred)
            v_put(planes[SUM_GD] + r, v_fma(-v_get(planes[OFFSET] + r), v_get(planes[SUM_G] + r),
                                            v_get(planes[SUM_GD] + r)));
        flagged |= flag_rows(planes, rows, r, length);
    }
    return flagged;
}

INLINE void find_peak(const void *context, spot here, const facts *row, sums *peak) {
    const job *j = context;
    (void)row;
    vec g[UNROLL], w[UNROLL];
    load(&j->grad, here, g);
    load_weights(&j->sides[WEIGHT], here, w);
    EACH(u, here.count) {
        const vec a = v_abs(g[u]), b = v_abs(w[u] + j->weight_offset);
        peak[u].of[0] = v_max(v_max(a * b, v_min(a, b)), peak[u].of[0]);
    }
}

void VARIANT(norm_gradient_peaks)(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                                  void *statistics) {
    plane *planes = statistics;
    const job j = job_of(tile, gradient, planes);
    fold(&(sweep){&j, tile->shape, planes, .rare = true}, ONE_MAXIMUM, find_peak, planes,
         LW_PEAK_PLANE);
}

void VARIANT(norm_gradient_widen)(const void *statistics, int64_t rows, lw_stats *wide) {
    plane *planes = (plane *)statistics;
    for (int64_t r = 0; r < rows; r++) {
        lw_norm_gradient_stats *stats = &wide[r].norm_gradient;
        lw_comoments *c = &stats->comoments;
        c->sum = planes[SUM_G][r];
        c->product = planes[SUM_GD][r] / lw_shift(planes[SCALE][r], c->x.exponent);
        stats->exponent = 0;
        stats->needs_fallback = false;
    }
}

bool VARIANT(norm_gradient_narrow)(const lw_stats *wide, int64_t rows, int64_t length,
                                   void *statistics) {
    plane *planes = statistics;
    for (int64_t r = 0; r < rows; r++) {
        const lw_comoments *c = &wide[r].norm_gradient.comoments;
        planes[SUM_G][r] = (real)c->sum;
        planes[SUM_GD][r] = (real)(c->product * lw_shift(planes[SCALE][r], c->x.exponent));
    }
    bool flagged = false;
    for (int64_t r = 0; r < rows; r += LANES)
        flagged |= flag_rows(planes, rows, r, (real)length);
    return flagged;
}

/* A constant row's gradient has the gain of eps alone, which a scale may have drowned. */
INLINE void unscale_constant_rows(plane *planes, int64_t r, real eps) {
    const vec scale = v_get(planes[SCALE] + r), pivot = v_get(planes[PIVOT] + r);
    const vec spread = v_get(planes[SPREAD] + r) + v_abs(v_get(planes[OFFSET] + r));
    const vmask constant = v_equal(v_select(v_less(scale, v_splat(1)), spread, scale), v_splat(0));
    if (!v_any(constant))
        return;
    v_put(planes[SCALE] + r, v_select(constant, v_splat(1), scale));
    v_put(planes[PIVOT] + r, v_select(constant, pivot / scale, pivot));
    v_put(planes[GAIN] + r, v_select(constant, 1 / v_sqrt(v_splat(eps)), v_get(planes[GAIN] + r)));
}

void VARIANT(norm_gradient_settle)(const lw_norm_args *args, int64_t rows, int64_t length,
                                   void *statistics) {
    plane *planes = statistics;
    const real per_element = 1 / (real)length;
    for (int64_t r = 0; r < rows; r += LANES) {
        unscale_constant_rows(planes, r, (real)args->eps);
        v_put(planes[MEAN_G] + r,
              v_keep(v_get(planes[SUM_G] + r) * per_element, args->centred ? LANES : 0, 0));
        v_put(planes[MEAN_GN] + r,
              v_get(planes[SUM_GD] + r) * per_element * v_get(planes[GAIN] + r));
    }
}

/* ---- The gradients --------------------------------------------------------------------------- */

INLINE void x_gradient(const job *j, spot here, const facts *row, bool plain, vec *y) {
    vec n[UNROLL], g[UNROLL];
    fetch(&j->x, here, n);
    if (!plain)
        to_deviations(here, row, n);
    fetch(&j->grad, here, g);
    EACH(u, here.count) {
        g[u] = v_in_register(g[u]);
        n[u] = normalised(n[u], &row[u]);
        sums_after(y, WEIGHT)[u] = v_fma(g[u], n[u], sums_after(y, WEIGHT)[u]);
        sums_after(y, BIAS)[u] += g[u];
        /* Rounded as it was for its mean, so that a row of one value gets exactly 0. */
        const vec centred = g[u] * (row[u].side[WEIGHT] + j->weight_offset) - row[u].of[MEAN_G];
        y[u] = v_fma(-n[u], row[u].of[MEAN_GN], centred) * row[u].of[GAIN];
        if (!plain)
            y[u] *= row[u].of[SCALE];
    }
    if (j->residual.data) {
        fetch(&j->residual, here, g);
        EACH(u, here.count) { y[u] += g[u]; }
    }
}

INLINE void plain_gradient(const void *j, spot here, const facts *row, vec *y) {
    x_gradient(j, here, row, true, y);
}

INLINE void any_gradient(const void *j, spot here, const facts *row, vec *y) {
    x_gradient(j, here, row, false, y);
}

INLINE void map_gradient(const lw_norm_tile *tile, const lw_gradient_tile *gradient, plane *planes,
                         bool plain) {
    job j = job_of(tile, gradient, planes);
    const sweep s = {&j, tile->shape, planes, .sides = j.sides, .rare = !plain, .terms = j.terms};
    if (plain)
        map(&s, plain_gradient, &j.out);
    else
        map(&s, any_gradient, &j.out);
}

static void write_gradient(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                           plane *planes) {
    if (SPECIALISED && tile->plain)
        map_gradient(tile, gradient, planes, true);
    else
        map_gradient(tile, gradient, planes, false);
}

/* ---- Weights that a whole line shares -------------------------------------------------------- */

/* This folds lines even where rows lie across them, so it finds its own facts there. */
INLINE void add_terms_of_line(const void *context, spot here, const facts *line, sums *total) {
    const job *j = context;
    facts row[UNROLL];
    EACH(u, here.count) {
        row[u] = line[u];
        if (j->across)
            row[u] = facts_of_columns(&(sweep){.facts = j->planes},
                                      here.at + (here.down ? 0 : u * LANES));
    }
    vec d[UNROLL], g[UNROLL];
    load(&j->x, here, d);
    to_deviations(here, row, d);
    load(&j->grad, here, g);
    EACH(u, here.count) {
        const vec n = v_keep(normalised(d[u], &row[u]), here.lanes, 0);
        total[u].of[WEIGHT] = v_fma(g[u], n, total[u].of[WEIGHT]);
        total[u].of[BIAS] += g[u];
    }
}

/* The same sums, with x's gradient written on the way. A plain row's idle lanes add nothing. */
INLINE void write_and_add_terms(const void *context, spot here, const facts *line, sums *total) {
    const job *j = context;
    facts row[UNROLL];
    vec w[UNROLL], y[(1 + SIDES) * UNROLL];
    load_weights(&j->sides[WEIGHT], here, w);
    EACH(u, here.count) {
        row[u] = line[u];
        row[u].side[WEIGHT] = w[u];
        EACH(k, SIDES) { sums_after(y, k)[u] = total[u].of[k]; }
    }
    x_gradient(j, here, row, true, y);
    prefetch(&j->out, here);
    store(&j->out, here, y);
    EACH(u, here.count) {
        EACH(k, SIDES) { total[u].of[k] = sums_after(y, k)[u]; }
    }
}

INLINE void sum_terms_of_lines(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                               plane *planes, fold_step *step) {
    const job j = job_of(tile, gradient, planes);
    const int64_t lines = tile->shape.lines;
    fold_along(&(sweep){&j, {lines, tile->shape.width, false}, .facts = planes}, TWO_SUMS, step,
               &planes[LINE_SUMS]);
    for (int k = 0; k < SIDES; k++)
        for (int64_t line = 0; j.terms[k].uniform && line < lines; line += LANES) {
            const vec sum = v_get(planes[LINE_SUMS + k] + line);
            add_to_terms(&j.terms[k], one_vector(0, line, (int)lw_min(LANES, lines - line)), &sum);
        }
}

/* In slices, since a tile across the vector may be too tall to be read again from cache. */
static void write_then_sum(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                           plane *planes) {
    enum { SLICE = 8192 };
    const int64_t height = tile->shape.across
                               ? lw_round_up(SLICE / tile->shape.width + 1, 2 * LW_BAND)
                               : tile->shape.lines;
    lw_norm_tile slice = *tile;
    lw_gradient_tile g = *gradient;
    lw_panel *const panels[] = {&slice.x,    &slice.out,       &slice.weight, &g.grad,
                                &g.residual, &g.terms[WEIGHT], &g.terms[BIAS]};
    for (int64_t left = tile->shape.lines; left > 0; left -= height) {
        slice.shape.lines = lw_min(left, height);
        write_gradient(&slice, &g, planes);
        sum_terms_of_lines(&slice, &g, planes, add_terms_of_line);
        for (size_t i = 0; left > height && i < sizeof panels / sizeof *panels; i++)
            lw_skip_lines(panels[i], height);
    }
}

/* ---- Entries --------------------------------------------------------------------------------- */

void VARIANT(norm_gradient_apply)(const lw_norm_tile *tile, const lw_gradient_tile *gradient,
                                  void *statistics) {
    const lw_panel *terms = gradient->terms;
    if (!terms[WEIGHT].uniform && !terms[BIAS].uniform)
        write_gradient(tile, gradient, statistics);
    else if (SPECIALISED && tile->plain && !tile->shape.across && !tile->out.stream &&
             !takes_elements(&terms[WEIGHT]) && !takes_elements(&terms[BIAS]))
        sum_terms_of_lines(tile, gradient, statistics, write_and_add_terms);
    else
        write_then_sum(tile, gradient, statistics);
}

bool VARIANT(mean_var_gains)(int64_t rows, double of_mean, double of_variance, void *statistics) {
    plane *planes = statistics;
    /* Keeps deviation * gain finite, since the scale keeps deviations under 2^70 (2^420). */
    const real max_gain = (real)(LW_WIDE ? 0x1p500 : 0x1p54);
    const real factor = (real)of_variance;
    const vec factor_flag = outside(v_splat(factor), MIN_GRADIENT, MAX_GRADIENT);
    bool flagged = false;
    for (int64_t r = 0; r < rows; r += LANES) {
        /* NaN where the variance is. */
        const vec scale = v_fma(v_get(planes[SPREAD] + r), v_splat(0), v_get(planes[SCALE] + r));
        const vec gradient = v_get(planes[LW_GRADIENT_PLANE + 1] + r);
        const vec slope = gradient * factor, gain = slope / scale;
        v_put(planes[GAIN] + r, gain);
        v_put(planes[SHIFT] + r, v_fma(-v_get(planes[OFFSET] + r), gain,
                                       v_get(planes[LW_GRADIENT_PLANE] + r) * (real)of_mean));
        const vec flag = v_max(v_max(outside(v_abs(slope), MIN_GRADIENT, (real)INFINITY),
                                     outside(v_abs(gain), MIN_GRADIENT, max_gain)),
                               factor_flag);
        flagged |= put_range_flags(planes, rows, r,
                                   v_select(v_equal(gradient, v_splat(0)), v_splat(0), flag));
    }
    return flagged;
}
