/* Normalisation in two sweeps over a tile: sums of d and d^2 for d = x * scale - pivot, then the
 * output.
 *
 * The first try takes scale 1 and pivot 0, and its own sums show whether that was enough. A row
 * whose squares leave the safe range gets a power of two as its scale. A row whose mean outweighs
 * its deviation, so that the variance would cancel, gets that mean as its pivot. The tile is then
 * summed again, from cache, and the other rows come out as they did before. */
#include "cpu/kernels/deviations.h"
#include "cpu/kernels/fold.h"
#include "cpu/kernels/map.h"

/* Mean squares between these leave room for sums above, and for deviations of one unit in the last
 * place below. */
#define LEAST_SQUARE ((real)(LW_WIDE ? 0x1p-800 : 0x1p-40))
#define MOST_SQUARE ((real)(LW_WIDE ? 0x1p800 : 0x1p100))
#define LEAST_NORMAL ((real)(LW_WIDE ? 0x1p-1022 : 0x1p-126))

/* A pivot is near enough while its squared distance from the mean is under this many variances. */
#define NEAR ((real)1.5)

/* Each new pivot gains most of a mantissa on the mean, and the nearest one always passes. */
enum { MAX_PIVOTS = 3 };

/* ---- Statistics ------------------------------------------------------------------------------ */

INLINE sums add_powers(vec d, sums total) {
    return (sums){{v_fma(d, d, total.of[0]), total.of[1] + d}};
}

INLINE void load_deviations(const lw_panel *x, spot here, const facts *row, vec *d) {
    fetch(x, here, d);
    to_deviations(here, row, d);
}

INLINE void add_plain(const void *x, spot here, const facts *row, sums *total) {
    (void)row;
    vec v[UNROLL];
    fetch(x, here, v);
    EACH(u, here.count) { total[u] = add_powers(v[u], total[u]); }
}

INLINE void add_deviations(const void *x, spot here, const facts *row, sums *total) {
    vec d[UNROLL];
    load_deviations(x, here, row, d);
    EACH(u, here.count) { total[u] = add_powers(v_keep(d[u], here.lanes, 0), total[u]); }
}

INLINE void find_peak(const void *x, spot here, const facts *row, sums *peak) {
    (void)row;
    vec v[UNROLL];
    load(x, here, v);
    EACH(u, here.count) { peak[u].of[0] = v_max(peak[u].of[0], v_abs(v[u])); }
}

typedef struct moments {
    vec spread, offset;
} moments;

/* A variance about the mean, or for RMSNorm about zero. */
INLINE moments moments_of(sums total, real per_element, bool centred) {
    moments m = {total.of[0] * per_element, v_splat(0)};
    if (centred) {
        m.offset = total.of[1] * per_element;
        m.spread = v_max(v_splat(0), v_fma(-m.offset, m.offset, m.spread));
    }
    return m;
}

/* Turns the sums in the planes into moments. */
INLINE moments settle(plane *planes, int64_t r, real per_element, bool centred) {
    const sums total = {{v_get(planes[SPREAD] + r), v_get(planes[OFFSET] + r)}};
    const moments m = moments_of(total, per_element, centred);
    v_put(planes[OFFSET] + r, m.offset);
    v_put(planes[SPREAD] + r, m.spread);
    return m;
}

/* 0 for a row that is clearly in range and near a pivot of 0, and 1 for any other. */
INLINE vec doubt_about(moments m, bool centred) {
    const vec doubt = outside(m.spread, 2 * LEAST_SQUARE, MOST_SQUARE / 4);
    if (!centred)
        return doubt;
    return v_select(v_less(m.offset * m.offset, m.spread * NEAR), doubt, v_splat(1));
}

INLINE facts gain_and_shift(moments m, vec eps) {
    const vec gain = 1 / v_sqrt(m.spread + eps);
    return (facts){.of = {[GAIN] = gain, [SHIFT] = -m.offset * gain}};
}

INLINE void put_gain(plane *planes, int64_t r, moments m, vec eps) {
    const facts row = gain_and_shift(m, eps);
    v_put(planes[GAIN] + r, row.of[GAIN]);
    v_put(planes[SHIFT] + r, row.of[SHIFT]);
}

static void find_gains(real eps, int64_t rows, plane *planes) {
    for (int64_t r = 0; r < rows; r += LANES) {
        const vec scale = v_get(planes[SCALE] + r);
        /* However far it is scaled down, eps must keep a constant row from 0 / 0. */
        put_gain(planes, r, (moments){v_get(planes[SPREAD] + r), v_get(planes[OFFSET] + r)},
                 v_max(v_splat(eps < LEAST_NORMAL ? eps : LEAST_NORMAL), eps * scale * scale));
    }
}

static void sum_again(const lw_norm_tile *tile, plane *planes) {
    const lw_panel x = tile->x;
    fold(&(sweep){&x, tile->shape, .facts = planes}, TWO_SUMS, add_deviations, planes, SPREAD);
    for (int64_t r = 0; r < lw_tile_rows(tile->shape); r += LANES)
        settle(planes, r, 1 / (real)lw_tile_length(tile->shape), tile->args->centred);
}

INLINE vmask out_of_range(lw_tile shape, plane *planes, int64_t r) {
    const vec offset = v_get(planes[OFFSET] + r);
    const vec square = v_fma(offset, offset, v_get(planes[SPREAD] + r));
    return among_rows(shape, r, outside(square, LEAST_SQUARE, MOST_SQUARE));
}

INLINE vmask off_centre(lw_tile shape, plane *planes, int64_t r) {
    const vec offset = v_get(planes[OFFSET] + r), spread = v_get(planes[SPREAD] + r);
    const vmask near = v_less(offset * offset, spread * NEAR);
    return among_rows(shape, r,
                      v_select(near, v_splat(0), v_fma(offset, v_splat(0), v_abs(offset))));
}

/* Scaling up stops where eps * scale^2 is still finite; by then eps is all that counts. */
static real least_magnitude(double eps) { return (real)fmax(sqrt(eps) * 0x1p-50, LEAST_NORMAL); }

INLINE vec scale_for(vec magnitude, real least) {
    return 1 / v_binade(v_min(v_splat(1 / LEAST_NORMAL), v_max(v_splat(least), magnitude)));
}

static void rescale(const lw_norm_tile *tile, plane *planes) {
    const lw_panel x = tile->x;
    fold(&(sweep){&x, tile->shape, planes, .rare = true}, ONE_MAXIMUM, find_peak, planes, GAIN);
    const real least = least_magnitude(tile->args->eps);
    bool changed = false;
    for (int64_t r = 0; r < lw_tile_rows(tile->shape); r += LANES) {
        const vec peak =
            v_select(out_of_range(tile->shape, planes, r), v_get(planes[GAIN] + r), v_splat(0));
        const vmask scaled = v_less(v_splat(0), peak);
        v_put(planes[SCALE] + r, v_select(scaled, scale_for(peak, least), v_splat(1)));
        changed |= v_any(scaled);
    }
    if (changed)
        sum_again(tile, planes);
}

static bool move_pivots(const lw_norm_tile *tile, plane *planes) {
    bool moved = false;
    for (int64_t r = 0; r < lw_tile_rows(tile->shape); r += LANES) {
        const vmask far = off_centre(tile->shape, planes, r);
        if (v_any(far)) {
            const vec pivot = v_get(planes[PIVOT] + r);
            v_put(planes[PIVOT] + r, v_select(far, pivot + v_get(planes[OFFSET] + r), pivot));
            moved = true;
        }
    }
    return moved;
}

/* Succeeds if the first try's sums show every row clearly in range and near its pivot of 0. */
INLINE bool accept_first_try(const lw_norm_tile *tile, plane *planes, bool centred) {
    const lw_tile shape = tile->shape;
    const real per_element = 1 / (real)lw_tile_length(shape), eps = (real)tile->args->eps;
    bool doubtful = false;
    for (int64_t r = 0; r < lw_tile_rows(shape); r += LANES) {
        const moments m = settle(planes, r, per_element, centred);
        put_gain(planes, r, m, v_splat(eps));
        v_put(planes[SCALE] + r, v_splat(1));
        v_put(planes[PIVOT] + r, v_splat(0));
        doubtful |= v_any(among_rows(shape, r, doubt_about(m, centred)));
    }
    return !doubtful;
}

static void sum_carefully(const lw_norm_tile *tile, plane *planes) {
    const int64_t rows = lw_tile_rows(tile->shape);
    bool strained = false;
    for (int64_t r = 0; r < rows; r += LANES)
        strained |= v_any(out_of_range(tile->shape, planes, r));
    if (strained)
        rescale(tile, planes);
    for (int i = 0; tile->args->centred && i < MAX_PIVOTS && move_pivots(tile, planes); i++)
        sum_again(tile, planes);
    find_gains((real)tile->args->eps, rows, planes);
}

void VARIANT(norm_conclude)(lw_norm_tile *tile, void *statistics) {
    tile->plain = tile->args->centred ? accept_first_try(tile, statistics, true)
                                      : accept_first_try(tile, statistics, false);
    if (!tile->plain)
        sum_carefully(tile, statistics);
}

void VARIANT(norm_reduce)(lw_norm_tile *tile, void *statistics) {
    plane *planes = statistics;
    const lw_panel x = tile->x;
    const sweep s = {&x, tile->shape, planes, .source = &x};
    if (tile->args->centred)
        fold(&s, TWO_SUMS, add_plain, planes, SPREAD);
    else
        fold(&s, ONE_SUM, add_plain, planes, SPREAD);
    VARIANT(norm_conclude)(tile, planes);
}

void VARIANT(norm_widen)(const void *statistics, int64_t rows, int64_t length, lw_stats *wide) {
    plane *planes = (plane *)statistics;
    for (int64_t r = 0; r < rows; r++) {
        lw_moments m = {.count = (double)length, .m2 = planes[SPREAD][r] * (double)length};
        lw_moments_set_mean(&m, planes[PIVOT][r], planes[OFFSET][r]);
        if (planes[SCALE][r] != 1)
            m.exponent = -ilogb(planes[SCALE][r]);
        wide[r].moments = LW_WIDE ? m : lw_moments_rebase(m, 0);
    }
}

bool VARIANT(norm_narrow)(const lw_stats *wide, int64_t rows, double eps, void *statistics) {
    plane *planes = statistics;
    bool plain = true;
    for (int64_t r = 0; r < rows; r++) {
        lw_moments m = wide[r].moments;
        const double square = m.mean * m.mean + m.m2 / m.count;
        if (m.exponent || (square != 0 && !(square >= LEAST_SQUARE && square < MOST_SQUARE))) {
            const double magnitude = ldexp(fmax(fabs(m.mean), sqrt(m.m2 / m.count)), m.exponent);
            m = lw_moments_rebase(
                m, ilogb(fmin(fmax(magnitude, least_magnitude(eps)), 1 / LEAST_NORMAL)));
        }
        const bool near = m.mean * m.mean < m.m2 / m.count * NEAR;
        const real pivot = isfinite(m.mean) && !near ? (real)m.mean : 0;
        planes[SCALE][r] = (real)lw_shift(1, -m.exponent);
        planes[PIVOT][r] = pivot;
        planes[OFFSET][r] = (real)((m.mean - pivot) + m.tail);
        planes[SPREAD][r] = (real)(m.m2 / m.count);
        plain &= near && !m.exponent;
    }
    find_gains((real)eps, rows, planes);
    return plain;
}

/* ---- Output ---------------------------------------------------------------------------------- */

typedef struct job {
    lw_panel x, out, sides[SIDES];
    real weight_offset;
} job;

INLINE void finish(const job *j, spot here, const facts *row, vec *y) {
    EACH(u, here.count) {
        y[u] = v_fma(normalised(y[u], &row[u]), row[u].side[WEIGHT] + j->weight_offset,
                     row[u].side[BIAS]);
    }
}

INLINE void normalise_plain(const void *context, spot here, const facts *row, vec *y) {
    const job *j = context;
    fetch(&j->x, here, y);
    finish(j, here, row, y);
}

INLINE void normalise_deviations(const void *context, spot here, const facts *row, vec *y) {
    const job *j = context;
    load_deviations(&j->x, here, row, y);
    finish(j, here, row, y);
}

INLINE job job_of(const lw_norm_tile *tile) {
    static const real one = 1, nothing = -(real)0;
    return (job){tile->x,
                 tile->out,
                 {or_constant(tile->weight, &one), or_constant(tile->bias, &nothing)},
                 (real)tile->args->weight_offset};
}

INLINE void write_output(const lw_norm_tile *tile, plane *planes, map_step *step) {
    const job j = job_of(tile);
    map(&(sweep){&j, tile->shape, planes, .sides = j.sides, .unbanded = tile->unbanded}, step,
        &j.out);
}

INLINE int64_t normalise_lines(const lw_norm_tile *tile, bool centred) {
    const job j = job_of(tile);
    const sweep reading = {&j.x, tile->shape, .factless = true, .source = &j.x};
    const sweep writing = {&j, tile->shape, .factless = true, .sides = j.sides};
    const real per_element = 1 / (real)tile->shape.width, eps = (real)tile->args->eps;
    const fold_kind kind = centred ? TWO_SUMS : ONE_SUM;
    int64_t line = 0;
    for (; line < reading.shape.lines; line++) {
        const moments m = moments_of(collapse(kind, fold_line(&reading, kind, add_plain, line)),
                                     per_element, centred);
        if (v_any(v_less(v_splat(0), doubt_about(m, centred))))
            break;
        map_band(
            &(band){&writing, &j.out, ONE_LINE, line, line + 1, gain_and_shift(m, v_splat(eps))},
            normalise_plain);
    }
    return line;
}

int64_t VARIANT(norm_lines)(const lw_norm_tile *tile) {
    return tile->args->centred ? normalise_lines(tile, true) : normalise_lines(tile, false);
}

void VARIANT(norm_apply)(const lw_norm_tile *tile, void *statistics) {
    if (tile->plain && LANES > 1)
        write_output(tile, statistics, normalise_plain);
    else
        write_output(tile, statistics, normalise_deviations);
}
