/* The gradients of the norms, which find a row's statistics as the norms do. */
#include "cpu/cpu.h"
#include "cpu/extended.h"
#include "cpu/norm.h"
#include "cpu/norm_fallback.h"

typedef struct job {
    const lw_norm_args *args;
    int64_t length;
} job;

static const job *job_of(const lw_worker *worker) { return worker->reduction->args; }

static void begin(lw_worker *worker) {
    const lw_cursor *tile = &worker->tile;
    worker->task.norm = (lw_norm_tile){.args = job_of(worker)->args,
                                       .x = lw_tile_panel(tile, LW_ROLE_X),
                                       .out = lw_tile_panel(tile, LW_ROLE_OUT),
                                       .weight = lw_tile_panel(tile, LW_ROLE_WEIGHT)};
    worker->gradient = (lw_gradient_tile){.grad = lw_tile_panel(tile, LW_ROLE_GRAD),
                                          .residual = lw_tile_panel(tile, LW_ROLE_RESIDUAL)};
}

static lw_norm_tile *find_inputs(lw_worker *worker) {
    lw_norm_tile *task = &worker->task.norm;
    task->shape = lw_tile_shape(&worker->tile);
    task->x.data = lw_tile_input(&worker->tile, LW_ROLE_X);
    task->weight.data = lw_tile_input(&worker->tile, LW_ROLE_WEIGHT);
    worker->gradient.grad.data = lw_tile_input(&worker->tile, LW_ROLE_GRAD);
    return task;
}

static void settle(const lw_worker *worker) {
    lw_kernels_of(worker)->norm_gradient_settle(job_of(worker)->args, lw_rows_of(worker),
                                                job_of(worker)->length, worker->planes);
}

static void export_planes(const lw_worker *worker, lw_stats *stats) {
    lw_kernels_of(worker)->norm_widen(worker->planes, lw_rows_of(worker),
                                      worker->tile.count[LW_BLOCK], stats);
    lw_kernels_of(worker)->norm_gradient_widen(worker->planes, lw_rows_of(worker), stats);
}

/* Leaves the tile's statistics in the worker's `stats` if any row needs the fallback. A gradient of
 * zeros, as of padding, is flagged too, and costs only the search for its peak. */
__attribute__((noinline)) static void redo_flagged_rows(lw_worker *worker) {
    lw_kernels_of(worker)->norm_gradient_peaks(&worker->task.norm, &worker->gradient,
                                               worker->planes);
    for (int64_t r = 0; r < lw_rows_of(worker); r++) {
        if (lw_read_plane(worker, LW_PEAK_PLANE, r) == 0 ||
            lw_read_plane(worker, LW_RANGE_FLAG_PLANE, r) == 0)
            continue;
        if (!worker->gradient.out_of_range)
            export_planes(worker, worker->stats);
        worker->gradient.out_of_range = true;
        lw_norm_fallback_reduce(worker, r, &worker->stats[r].norm_gradient);
    }
}

static void reduce(lw_worker *worker) {
    worker->gradient.out_of_range = false;
    if (lw_kernels_of(worker)->norm_gradient_reduce(find_inputs(worker), &worker->gradient,
                                                    worker->planes))
        redo_flagged_rows(worker);
    if (worker->whole_rows)
        settle(worker);
}

static void widen(lw_worker *worker, lw_stats *stats) {
    if (worker->gradient.out_of_range)
        memcpy(stats, worker->stats, (size_t)lw_rows_of(worker) * sizeof *stats);
    else
        export_planes(worker, stats);
}

/* Returns whether any row is flagged. */
static bool import_stats(lw_worker *worker, const lw_stats *stats) {
    const job *j = job_of(worker);
    const int64_t rows = lw_rows_of(worker);
    worker->task.norm.plain =
        lw_kernels_of(worker)->norm_narrow(stats, rows, j->args->eps, worker->planes);
    const bool flagged =
        lw_kernels_of(worker)->norm_gradient_narrow(stats, rows, j->length, worker->planes);
    settle(worker);
    return flagged;
}

static bool has_zero_sums(const lw_comoments *c) { return c->sum == 0 && c->product == 0; }

static void narrow(lw_worker *worker, const lw_stats *stats) {
    bool any = import_stats(worker, stats);
    for (int64_t r = 0; r < lw_rows_of(worker); r++)
        any |= stats[r].norm_gradient.needs_fallback;
    worker->gradient.out_of_range = any;
    for (int64_t r = 0; any && r < lw_rows_of(worker); r++) {
        lw_norm_gradient_stats row = stats[r].norm_gradient;
        const bool flagged =
            lw_read_plane(worker, LW_RANGE_FLAG_PLANE, r) != 0 &&
            (!has_zero_sums(&row.comoments) || lw_read_plane(worker, LW_SCALE_PLANE, r) != 1);
        row.needs_fallback = (row.needs_fallback || flagged) && isfinite(row.comoments.product);
        worker->stats[r].norm_gradient = row;
    }
}

static lw_comoments rebase_sums(const lw_norm_gradient_stats *stats, int exponent) {
    const lw_comoments *c = &stats->comoments;
    const int shift = stats->exponent - exponent;
    return (lw_comoments){c->x, lw_shift(c->sum, shift), lw_shift(c->product, shift)};
}

static void merge(const lw_reduction *reduction, lw_stats *stats, const lw_stats *later,
                  int64_t rows) {
    (void)reduction;
    for (int64_t r = 0; r < rows; r++) {
        lw_norm_gradient_stats *a = &stats[r].norm_gradient;
        const lw_norm_gradient_stats *b = &later[r].norm_gradient;
        lw_comoments second = b->comoments;
        if (a->exponent != b->exponent) {
            const int exponent =
                lw_common_exponent((lw_extended){!has_zero_sums(&a->comoments), a->exponent},
                                   (lw_extended){!has_zero_sums(&second), b->exponent});
            a->comoments = rebase_sums(a, exponent);
            second = rebase_sums(b, exponent);
            a->exponent = exponent;
        }
        a->comoments = lw_comoments_merge(a->comoments, second);
        a->needs_fallback |= b->needs_fallback;
    }
}

/* Statistics that are given do not depend on x, as if g summed to nothing. */
static void recall(lw_worker *worker) {
    lw_recall_moments(worker, job_of(worker)->args->moments);
    for (int64_t r = 0; r < lw_rows_of(worker); r++)
        worker->stats[r].norm_gradient =
            (lw_norm_gradient_stats){.comoments = {.x = worker->stats[r].moments}};
    import_stats(worker, worker->stats);
}

/* With given statistics there are no sums to judge by. The gradient is g * weight * gain * scale,
 * and a gain under 2^23 keeps an underflow of the first product below the normal range. */
static void flag_rows_without_sums(lw_worker *worker) {
    const bool has_weight = worker->task.norm.weight.data;
    if (has_weight)
        lw_kernels_of(worker)->norm_gradient_peaks(&worker->task.norm, &worker->gradient,
                                                   worker->planes);
    worker->gradient.out_of_range = false;
    for (int64_t r = 0; r < lw_rows_of(worker); r++) {
        const bool flagged = lw_read_plane(worker, LW_SCALE_PLANE, r) != 1 ||
                             (has_weight && (lw_read_plane(worker, LW_GAIN_PLANE, r) > 0x1p23 ||
                                             isinf(lw_read_plane(worker, LW_PEAK_PLANE, r))));
        worker->stats[r].norm_gradient.needs_fallback = flagged;
        worker->gradient.out_of_range |= flagged;
    }
}

static void apply(lw_worker *worker) {
    lw_cursor *tile = &worker->tile;
    lw_norm_tile *task = lw_follows_reduce(worker) ? &worker->task.norm : find_inputs(worker);
    lw_gradient_tile *gradient = &worker->gradient;
    task->out.data = lw_tile_room(tile, LW_ROLE_OUT);
    gradient->residual.data = lw_tile_input(tile, LW_ROLE_RESIDUAL);
    gradient->terms[0] = lw_tally_open(&worker->tally, tile, LW_ROLE_WEIGHT_GRAD);
    gradient->terms[1] = lw_tally_open(&worker->tally, tile, LW_ROLE_BIAS_GRAD);
    if (!worker->reduction->steps->reduce)
        flag_rows_without_sums(worker);
    lw_kernels_of(worker)->norm_gradient_apply(task, gradient, worker->planes);
    for (int64_t r = 0; gradient->out_of_range && r < lw_rows_of(worker); r++)
        if (worker->stats[r].norm_gradient.needs_fallback)
            lw_norm_fallback_apply(worker, r, &worker->stats[r].norm_gradient);
    lw_tally_close(&worker->tally, tile, LW_ROLE_WEIGHT_GRAD);
    lw_tally_close(&worker->tally, tile, LW_ROLE_BIAS_GRAD);
    lw_tile_commit(tile, LW_ROLE_OUT);
}

lw_status lw_cpu_norm_backward(const lw_context *context, const lw_problem *problem,
                               const lw_norm_args *args) {
    const lw_steps steps = {.begin = begin,
                            .reduce = lw_has(problem, LW_ROLE_MOMENTS) ? NULL : reduce,
                            .recall = recall,
                            .apply = apply,
                            .widen = widen,
                            .narrow = narrow,
                            .merge = merge};
    const job j = {args, problem->length};
    lw_reduction reduction = {.steps = &steps, .args = &j, .side_types = 1U << problem->arithmetic};
    LW_TRY(lw_choose_isa(&reduction.isa));
    reduction.kernels = lw_kernels_for_roles(reduction.isa, problem, LW_FULL_ROLES);
    return lw_run_reduction(context, problem, &reduction);
}
