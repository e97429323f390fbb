/* Softmax's gradients. Without the forward output, its kernels make each tile of it again, as reals
 * in scratch. */
#include "cpu/cpu.h"
#include "cpu/softmax.h"

typedef lw_softmax_job job;

static const job *job_of(const lw_worker *worker) { return worker->reduction->args; }

/* Whether a block's D is of its own probabilities, and so has the weight of its sum. */
static bool weighs(const lw_softmax_args *args) {
    return !args->from_output && args->output == LW_PROBABILITIES;
}

static void begin(lw_worker *worker) {
    lw_softmax_begin(worker);
    lw_softmax_tile *task = &worker->task.softmax;
    worker->gradient = (lw_gradient_tile){
        .y = task->x, .grad = lw_tile_panel(&worker->tile, LW_ROLE_GRAD), .out = task->out};
    task->saturates = true; /* or a block and its row could disagree on what is masked */
    if (!job_of(worker)->args->from_output)
        worker->gradient.y = task->out = worker->spare;
}

/* Given the planes of a block or of whole rows, finds the output that they imply. */
static const lw_softmax_tile *find_inputs(lw_worker *worker) {
    const lw_softmax_tile *task = lw_softmax_inputs(worker);
    worker->gradient.grad.data = lw_tile_input(&worker->tile, LW_ROLE_GRAD);
    if (job_of(worker)->args->from_output)
        worker->gradient.y.data = task->x.data;
    else
        lw_kernels_of(worker)->softmax_apply(task, worker->planes);
    return task;
}

static void reduce(lw_worker *worker) {
    const job *j = job_of(worker);
    if (!j->args->from_output)
        lw_softmax_reduce(worker);
    if (!j->of_log_sum)
        j->gradient_kernels->softmax_gradient_reduce(find_inputs(worker), &worker->gradient,
                                                     worker->planes);
}

static void widen(lw_worker *worker, lw_stats *stats) {
    const job *j = job_of(worker);
    if (!j->args->from_output)
        lw_kernels_of(worker)->softmax_widen(worker->planes, lw_rows_of(worker), stats);
    for (int64_t r = 0; r < lw_rows_of(worker); r++) {
        lw_softmax_gradient_stats *row = &stats[r].softmax_gradient;
        row->dot = j->of_log_sum ? 0 : lw_read_plane(worker, LW_DOT_PLANE, r);
        row->scale = j->of_log_sum ? 1 : lw_read_plane(worker, LW_DOT_SCALE_PLANE, r);
    }
}

/* The mean of two blocks' dots, weighted by their sums, which cannot overflow as a sum could. */
static double average_dots(lw_softmax_gradient_stats a, lw_softmax_gradient_stats b, double unit) {
    const bool in_order = a.sum.top >= b.sum.top;
    const lw_softmax_gradient_stats high = in_order ? a : b, low = in_order ? b : a;
    const double low_sum = lw_exp_sum_merge((lw_exp_sum){high.sum.top, 0}, low.sum, unit, 0).rest;
    const double total = high.sum.rest + low_sum;
    return total == 0 ? 0 : high.dot * (high.sum.rest / total) + low.dot * (low_sum / total);
}

static void merge(const lw_reduction *reduction, lw_stats *stats, const lw_stats *later,
                  int64_t rows) {
    const job *j = reduction->args;
    for (int64_t r = 0; r < rows; r++) {
        lw_softmax_gradient_stats *a = &stats[r].softmax_gradient, b = later[r].softmax_gradient;
        if (a->scale != b.scale) {
            const double scale = fmin(a->scale, b.scale);
            a->dot *= scale / a->scale;
            b.dot *= scale / b.scale;
            a->scale = scale;
        }
        a->dot = weighs(j->args) ? average_dots(*a, b, j->unit) : a->dot + b.dot;
    }
    if (!j->args->from_output)
        lw_softmax_merge(reduction, stats, later, rows);
}

static void narrow(lw_worker *worker, const lw_stats *stats) {
    if (!job_of(worker)->args->from_output)
        lw_kernels_of(worker)->softmax_narrow(stats, lw_rows_of(worker), worker->planes);
    worker->gradient.out_of_range = false;
    for (int64_t r = 0; r < lw_rows_of(worker); r++) {
        const lw_softmax_gradient_stats *row = &stats[r].softmax_gradient;
        const bool large = row->scale < 1;
        lw_write_plane(worker, LW_DOT_PLANE, r, large ? row->dot : row->dot / LW_LIFTED);
        lw_write_plane(worker, LW_DOT_SCALE_PLANE, r, large ? row->scale : 1);
        worker->gradient.out_of_range |= large;
    }
}

/* A log-sum's own gradient stands in for D. */
static void read_row_gradients(const lw_worker *worker) {
    if (job_of(worker)->of_log_sum)
        lw_tile_read_rows(&worker->tile, LW_ROLE_GRAD, lw_plane(worker, LW_DOT_PLANE));
}

static void report_sink(lw_worker *worker) {
    const job *j = job_of(worker);
    const lw_cursor *tile = &worker->tile;
    const double winner = lw_winner(j->args->output), unit = j->unit;
    const double lift = winner != 0 ? winner : ldexp(1, LW_HEADROOM);
    read_row_gradients(worker);
    lw_tile_read_rows(tile, LW_ROLE_SINK, lw_plane(worker, LW_SINK_PLANE));
    lw_kernels_of(worker)->softmax_widen(worker->planes, lw_rows_of(worker), worker->stats);
    const lw_panel terms = lw_tally_open(&worker->tally, tile, LW_ROLE_SINK_GRAD);
    for (int64_t r = 0; r < lw_rows_of(worker); r++) {
        const lw_exp_sum sum = worker->stats[r].exp_sum;
        const double sink = lw_read_plane(worker, LW_SINK_PLANE, r);
        if (sink == -INFINITY)
            continue;
        const double p = exp((sink / unit - sum.top) * unit) * (lift / (winner + sum.rest));
        const double dot = lw_read_plane(worker, LW_DOT_PLANE, r);
        const double gradient =
            j->of_log_sum ? p * dot : -p * dot / lw_read_plane(worker, LW_DOT_SCALE_PLANE, r);
        char *term = terms.data + r * lw_dtype_size(terms.dtype);
        lw_write(terms.dtype, term, lw_read(terms.dtype, term) + gradient);
    }
    lw_tally_close(&worker->tally, tile, LW_ROLE_SINK_GRAD);
}

static void apply(lw_worker *worker) {
    const job *j = job_of(worker);
    lw_cursor *tile = &worker->tile;
    if (!worker->whole_rows || j->of_log_sum)
        find_inputs(worker);
    read_row_gradients(worker);
    worker->gradient.out.data = lw_tile_room(tile, LW_ROLE_OUT);
    worker->gradient.terms[0] = lw_tally_open(&worker->tally, tile, LW_ROLE_MASK_GRAD);
    j->gradient_kernels->softmax_gradient_apply(&worker->task.softmax, &worker->gradient,
                                                worker->planes);
    lw_tally_close(&worker->tally, tile, LW_ROLE_MASK_GRAD);
    lw_tile_commit(tile, LW_ROLE_OUT);
}

lw_status lw_cpu_softmax_backward(const lw_context *context, const lw_problem *problem,
                                  const lw_softmax_args *args) {
    const bool log_sum = args->output == LW_LOG_SUM;
    lw_softmax_args forward = *args;
    forward.output = log_sum ? LW_PROBABILITIES : args->output;
    forward.zero_masked_rows = true; /* as a block may be, of any row */
    job j = {&forward, lw_logit_unit(problem, args), .of_log_sum = log_sum};
    const lw_steps steps = {.begin = begin,
                            .reduce = reduce,
                            .report = lw_has(problem, LW_ROLE_SINK_GRAD) ? report_sink : NULL,
                            .apply = apply,
                            .widen = widen,
                            .narrow = narrow,
                            .merge = merge};
    lw_reduction reduction = {.steps = &steps,
                              .args = &j,
                              .by_row = log_sum ? 1U << LW_ROLE_GRAD : 0,
                              .exponential = true,
                              .keeps = weighs(&forward),
                              .needs_spare = !args->from_output};
    LW_TRY(lw_choose_isa(&reduction.isa));
    j.gradient_kernels =
        lw_kernels_for_roles(reduction.isa, problem, LW_FULL_ROLES & ~reduction.by_row);
    reduction.kernels =
        args->from_output ? j.gradient_kernels
                          : lw_kernels_for(reduction.isa, problem->arithmetic,
                                           problem->operand[LW_ROLE_X].dtype, problem->arithmetic);
    return lw_run_reduction(context, problem, &reduction);
}
