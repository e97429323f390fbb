#include "cpu/sums.h"

/* The most additions to a recent sum. With those within a band, its error stays under 16 ulp. */
enum { MAX_DEPTH = 28 };

/* So few f64 terms stay within the error bound without compensation. */
enum { MAX_PLAIN_TERMS = 32 };

static int slot(lw_role role) { return (int)role - LW_ROLE_WEIGHT_GRAD; }

/* Of each element of a gradient. */
static int64_t count_terms(const lw_problem *problem, lw_role role) {
    int64_t terms = 1;
    for (int d = 0; d < problem->rank; d++)
        terms *= problem->operand[role].stride[d] ? 1 : problem->size[d];
    return terms;
}

int64_t lw_most_copies(const lw_problem *problem) {
    int64_t fewest = INT64_MAX;
    LW_EACH_ROLE(role, problem->roles & LW_SUMMED_ROLES) {
        const int64_t terms = count_terms(problem, role);
        fewest = terms > 1 ? lw_min(fewest, terms) : fewest;
    }
    /* More terms pay for more copies, which still become a smaller part of the traffic. */
    return lw_max(2, (int64_t)sqrt((double)fewest) / 4);
}

/* ---- Planning -------------------------------------------------------------------------------- */

static bool varies(const lw_tiling *tiling, lw_role role, lw_side side) {
    return tiling->problem->operand[role].stride[tiling->cut[side].dim] != 0;
}

static int64_t count_recent_lines(const lw_sum *sum, lw_tile tile) {
    return sum->apart[tile.across] ? tile.lines
           : sum->in_bands         ? lw_ceil_div(tile.lines, LW_TERM_GROUP)
                                   : 1;
}

/* The most that a tile adds to one recent sum. A tall band counts twice, for its own additions. */
static int64_t count_additions(const lw_sum *sum, const lw_tiling *tiling, lw_tile tile) {
    if (sum->apart[tile.across] || !sum->in_bands)
        return sum->apart[tile.across] ? 1 : tile.lines;
    const int64_t lines = lw_min(tile.lines, LW_TERM_GROUP);
    const lw_kernels *kernels = sum->panel.dtype == LW_F64 ? tiling->isa->wide : tiling->isa->mixed;
    return tile.width <= (int64_t)LW_BANDED_VECTORS * kernels->lanes
               ? 2 * lw_ceil_div(lines, LW_SHORT_TERMS_BAND)
               : lw_ceil_div(lines, LW_BAND);
}

/* Whether the kernel adds up the lines of a band in registers first, as cpu/kernels/map.h decides.
 */
static bool is_summed_in_bands(const lw_tiling *tiling, lw_role role) {
    const lw_side lines = (lw_side)tiling->across, width = (lw_side)!tiling->across;
    const lw_panel *out = &tiling->panel[LW_ROLE_OUT];
    if (role == LW_ROLE_MASK_GRAD || (out->stream && out->pitch % LW_CACHE_LINE) ||
        (lw_has(tiling->problem, LW_ROLE_WEIGHT) && tiling->panel[LW_ROLE_WEIGHT].pitch))
        return false;
    LW_EACH_ROLE(other, tiling->problem->roles & LW_SUMMED_ROLES) {
        if (varies(tiling, other, lines) || !varies(tiling, other, width))
            return false;
    }
    return true;
}

static void shape_recent(lw_sum *sum, const lw_tiling *tiling, lw_role role) {
    const lw_side lines = (lw_side)tiling->across, width = (lw_side)!tiling->across;
    const lw_tile largest = lw_largest_tile(tiling);
    sum->in_bands = false;
    if (role == LW_ROLE_SINK_GRAD) {
        sum->apart[LW_ROWS] = true;
        sum->apart[LW_BLOCK] = false;
    } else { /* only the norms' kernel can sum a line */
        sum->in_bands = is_summed_in_bands(tiling, role);
        sum->apart[width] = varies(tiling, role, width) || role == LW_ROLE_MASK_GRAD;
        sum->apart[lines] = varies(tiling, role, lines) || !sum->apart[width] ||
                            (!sum->in_bands && largest.lines > MAX_DEPTH);
    }
    const int64_t size = lw_dtype_size(tiling->problem->arithmetic);
    const int64_t line =
        sum->apart[width] ? lw_round_up(largest.width + LW_MAX_LANES, LW_MAX_LANES) * size : size;
    const int64_t line_count = count_recent_lines(sum, largest);
    sum->panel = (lw_panel){.pitch = sum->apart[lines] ? line : 0,
                            .group_pitch = !sum->apart[lines] && line_count > 1 ? line : 0,
                            .dtype = tiling->problem->arithmetic,
                            .uniform = !sum->apart[width]};
    sum->recent_bytes =
        lw_round_up(line * line_count + LW_MAX_LANES * size, LW_CACHE_LINE) + LW_CACHE_LINE;
}

static bool is_direct(const lw_sum *sum, const lw_tiling *tiling, lw_role role) {
    const lw_problem *problem = tiling->problem;
    for (int d = 0; d < problem->rank; d++) {
        const lw_side side = d < problem->kept ? LW_ROWS : LW_BLOCK;
        if (problem->size[d] > 1 && !problem->operand[role].stride[d] &&
            (sum->apart[side] || sum->panel.group_pitch || tiling->cut[side].pieces > 1))
            return false;
    }
    return true;
}

/* Dense, with the dimensions along the vector innermost. */
static void lay_out_totals(lw_sum *sum, const lw_tiling *tiling, lw_role role) {
    const lw_problem *problem = tiling->problem;
    sum->count = 1;
    for (int i = problem->rank - 1; i >= 0; i--) {
        const int d = (i + (tiling->across ? problem->kept : 0)) % problem->rank;
        sum->stride[d] = problem->operand[role].stride[d] ? sum->count : 0;
        sum->count *= sum->stride[d] ? problem->size[d] : 1;
    }
}

void lw_plan_sums(lw_sums *sums, const lw_tiling *tiling) {
    const lw_problem *problem = tiling->problem;
    sums->tiling = tiling;
    sums->roles = problem->roles & LW_SUMMED_ROLES;
    sums->recent_bytes = sums->count = 0;
    sums->spans_blocks = false;
    LW_EACH_ROLE(role, sums->roles) {
        lw_sum *sum = &sums->of[slot(role)];
        shape_recent(sum, tiling, role);
        sum->recent_at = sums->recent_bytes;
        sums->recent_bytes += sum->recent_bytes;
        sum->direct = is_direct(sum, tiling, role);
        if (sum->direct)
            continue;
        lay_out_totals(sum, tiling, role);
        sum->totals_at = sums->count;
        const int64_t padded = lw_round_up(sum->count, LW_CACHE_LINE / sizeof(double));
        const bool compensated =
            problem->arithmetic == LW_F64 && count_terms(problem, role) > MAX_PLAIN_TERMS;
        sum->errors_at = compensated ? padded : 0;
        sums->count += sum->errors_at + padded;
        for (int d = problem->kept; d < problem->rank; d++)
            sums->spans_blocks |= problem->size[d] > 1 && !sum->stride[d];
    }
}

/* ---- Summing --------------------------------------------------------------------------------- */

// NOLINTNEXTLINE(readability-non-const-parameter): a kernel may write through the panel
static lw_panel view_totals(double *totals) {
    return (lw_panel){.data = (char *)totals, .dtype = LW_F64};
}

static void add_plainly(const lw_isa *isa, lw_tile shape, lw_panel terms, double *totals,
                        int64_t line_step) {
    lw_panel panel = view_totals(totals);
    panel.pitch = line_step * (int64_t)sizeof(double);
    isa->wide->add(shape, &terms, &panel, &panel, &(lw_panel){0});
}

static void add_to_totals(const lw_isa *isa, const lw_sum *sum, lw_tile shape, lw_panel terms,
                          double *totals, int64_t line_step) {
    if (!sum->errors_at) {
        add_plainly(isa, shape, terms, totals, line_step);
        return;
    }
    for (int64_t line = 0; line < shape.lines; line++) {
        double *first = totals + line * line_step;
        isa->wide->add_compensated(shape.width, (const double *)(terms.data + line * terms.pitch),
                                   first, first + sum->errors_at);
    }
}

static inline void add_to_total(const lw_isa *isa, const lw_sum *sum, double term, double *total) {
    if (sum->errors_at)
        isa->wide->add_compensated(1, &term, total, total + sum->errors_at);
    else
        *total += term;
}

static lw_panel recent_terms(const lw_tally *tally, lw_role role) {
    const lw_sum *sum = &tally->sums->of[slot(role)];
    lw_panel panel = sum->panel;
    panel.data = tally->scratch + sum->recent_at;
    return panel;
}

/* With a line for each group. */
static lw_panel recent_lines(const lw_tally *tally, lw_role role) {
    lw_panel panel = recent_terms(tally, role);
    panel.pitch += panel.group_pitch;
    panel.ahead = 0;
    return panel;
}

static void forget(lw_tally *tally, lw_role role) {
    struct lw_recent *recent = &tally->recent[slot(role)];
    const lw_panel terms = recent_lines(tally, role);
    memset(terms.data, 0,
           (size_t)((recent->shape.lines - 1) * terms.pitch +
                    recent->shape.width * lw_dtype_size(terms.dtype)));
    recent->depth = 0;
}

/* Adds each run of a line of terms to one total. */
static void add_runs(const lw_isa *isa, const lw_sum *sum, lw_panel line, int64_t runs, int64_t run,
                     double *totals) {
    enum { BATCH = 8 * LW_MAX_LANES };
    _Alignas(LW_CACHE_LINE) char sums[BATCH * sizeof(double)];
    const int64_t size = lw_dtype_size(line.dtype);
    line.pitch = run * size;
    for (int64_t first = 0; first < runs; first += BATCH) {
        const int64_t count = lw_min(runs - first, BATCH);
        (line.dtype == LW_F64 ? isa->wide : isa->mixed)
            ->sum_lines((lw_tile){count, run, false}, &line, sums);
        for (int64_t i = 0; i < count; i++)
            add_to_total(isa, sum, lw_read(line.dtype, sums + i * size), &totals[first + i]);
        lw_skip_lines(&line, count);
    }
}

static void empty(lw_tally *tally, lw_role role) {
    const struct lw_recent *recent = &tally->recent[slot(role)];
    if (!recent->depth)
        return;
    const lw_tiling *tiling = tally->sums->tiling;
    const lw_sum *sum = &tally->sums->of[slot(role)];
    const lw_cut *width = &tiling->cut[!tiling->across];
    const int64_t line_step = sum->stride[tiling->cut[tiling->across].end - 1];
    double *totals = tally->totals + sum->totals_at + recent->target;
    lw_panel terms = recent_lines(tally, role);
    if (terms.uniform) {
        for (int64_t line = 0; line < recent->shape.lines; line++)
            add_to_total(tiling->isa, sum, lw_read(terms.dtype, terms.data + line * terms.pitch),
                         &totals[line * line_step]);
    } else if (sum->stride[width->end - 1]) {
        add_to_totals(tiling->isa, sum, recent->shape, terms, totals, line_step);
    } else {
        const int64_t run =
            sum->stride[width->dim] ? tiling->problem->size[width->end - 1] : recent->shape.width;
        for (int64_t line = 0; line < recent->shape.lines; line++, lw_skip_lines(&terms, 1))
            add_runs(tiling->isa, sum, terms, recent->shape.width / run, run,
                     totals + line * line_step);
    }
    forget(tally, role);
}

void lw_tally_init(lw_tally *tally, const lw_sums *sums, char *scratch) {
    *tally = (lw_tally){.sums = sums, .scratch = memset(scratch, 0, (size_t)sums->recent_bytes)};
}

lw_panel lw_tally_open(lw_tally *tally, const lw_cursor *tile, lw_role role) {
    if (!lw_has(tile->tiling->problem, role))
        return (lw_panel){0};
    const lw_sum *sum = &tally->sums->of[slot(role)];
    const lw_tile whole = lw_tile_shape(tile);
    const lw_tile shape = {count_recent_lines(sum, whole),
                           sum->apart[!whole.across] ? whole.width : 1, false};
    int64_t target = 0;
    for (int d = 0; !sum->direct && d < tile->tiling->problem->rank; d++)
        target += tile->origin[d] * sum->stride[d];
    struct lw_recent *recent = &tally->recent[slot(role)];
    const int64_t additions = count_additions(sum, tile->tiling, whole);
    if (recent->depth + additions > MAX_DEPTH || recent->target != target ||
        recent->shape.lines != shape.lines || recent->shape.width != shape.width)
        empty(tally, role);
    *recent = (struct lw_recent){target, recent->depth + additions, shape};
    return recent_terms(tally, role);
}

void lw_tally_close(lw_tally *tally, const lw_cursor *tile, lw_role role) {
    if (!lw_has(tile->tiling->problem, role) || !tally->sums->of[slot(role)].direct)
        return;
    const lw_panel terms = recent_terms(tally, role);
    lw_tile_write(tile, role, &terms);
    forget(tally, role);
}

void lw_tally_flush(lw_tally *tally) {
    LW_EACH_ROLE(role, tally->sums->roles) { empty(tally, role); }
}

void lw_write_sum(const lw_sums *sums, lw_role role, double *totals, int64_t copies) {
    const lw_sum *sum = &sums->of[slot(role)];
    if (sum->direct)
        return;
    const lw_problem *problem = sums->tiling->problem;
    const lw_operand *gradient = &problem->operand[role];
    totals += sum->totals_at;
    const lw_isa *isa = sums->tiling->isa;
    const lw_tile line = {1, sum->count, false};
    for (int64_t copy = 1; copy < copies; copy++)
        add_to_totals(isa, sum, line, view_totals(totals + copy * sums->count), totals, 0);
    if (sum->errors_at) {
        double *errors = totals + sum->errors_at;
        for (int64_t copy = 1; copy < copies; copy++)
            add_plainly(isa, line, view_totals(errors + copy * sums->count), errors, 0);
        add_plainly(isa, line, view_totals(errors), totals, 0);
    }
    lw_place from = {(char *)totals, LW_F64, {0}}, to = {gradient->data, gradient->dtype, {0}};
    int64_t count[LW_DIMS];
    for (int d = 0; d < problem->rank; d++) {
        count[d] = sum->stride[d] ? problem->size[d] : 1;
        from.stride[d] = sum->stride[d] * (int64_t)sizeof(double);
        to.stride[d] = gradient->stride[d];
    }
    lw_move(isa, problem->rank, count, &from, &to, false);
}
