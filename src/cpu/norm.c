/* The norms, and mean_var, which is a norm's first half, with its gradient. */
#include "cpu/norm.h"

#include "core/state.h"
#include "cpu/cpu.h"
#include "cpu/norm_fallback.h"

/* The kernels use six planes. */
enum { SPARE_PLANE = LW_PLANES - 1 };

/* Processors prefetch some lines past a band. At the end of a share, that would take long rows from
 * the thread that writes them, and halve the speed of cores on different dies. */
enum { OVERSHOOT = 16, LONG_LINE = 2 * LW_SHORT_LINE };

typedef struct job {
    const lw_norm_args *args;
    lw_role normalised; /* x, or its sum with the residual */
    const lw_kernels *adders;
    int64_t count; /* of the values behind a row's final statistics */
    double correction;
} job;

static const job *job_of(const lw_worker *worker) { return worker->reduction->args; }

static void begin(lw_worker *worker) {
    lw_norm_tile *task = &worker->task.norm;
    task->args = job_of(worker)->args;
    task->x = lw_tile_panel(&worker->tile, job_of(worker)->normalised);
    task->out = lw_tile_panel(&worker->tile, LW_ROLE_OUT);
    task->weight = lw_tile_panel(&worker->tile, LW_ROLE_WEIGHT);
    task->bias = lw_tile_panel(&worker->tile, LW_ROLE_BIAS);
}

/* A sum that is streamed is read back from an echo in `kept`. */
static void add_residual(lw_worker *worker) {
    lw_cursor *tile = &worker->tile;
    lw_norm_tile *task = &worker->task.norm;
    lw_panel x = lw_tile_panel(tile, LW_ROLE_X), residual = lw_tile_panel(tile, LW_ROLE_RESIDUAL);
    lw_panel sum = lw_tile_panel(tile, LW_ROLE_SUM), echo = {.dtype = sum.dtype};
    x.data = lw_tile_input(tile, LW_ROLE_X);
    residual.data = lw_tile_input(tile, LW_ROLE_RESIDUAL);
    sum.data = lw_tile_room(tile, LW_ROLE_SUM);
    if (sum.stream) {
        echo.data = worker->kept;
        echo.pitch = task->shape.width * lw_dtype_size(sum.dtype);
    }
    job_of(worker)->adders->add(task->shape, &x, &residual, &sum, &echo);
    lw_tile_commit(tile, LW_ROLE_SUM);
    task->x = sum.stream ? echo : sum;
}

/* Finds the values to normalise. The first sweep that needs a sum makes it. */
static lw_norm_tile *find_values(lw_worker *worker, bool first_sweep) {
    lw_norm_tile *task = &worker->task.norm;
    task->shape = lw_tile_shape(&worker->tile);
    if (first_sweep && job_of(worker)->normalised == LW_ROLE_SUM)
        add_residual(worker);
    else
        task->x.data = lw_tile_input(&worker->tile, job_of(worker)->normalised);
    return task;
}

static void find_output(lw_worker *worker) {
    lw_norm_tile *task = &worker->task.norm;
    task->out.data = lw_tile_room(&worker->tile, LW_ROLE_OUT);
    task->weight.data = lw_tile_input(&worker->tile, LW_ROLE_WEIGHT);
    task->bias.data = lw_tile_input(&worker->tile, LW_ROLE_BIAS);
    task->unbanded = worker->rows_left < OVERSHOOT && task->shape.width > LONG_LINE;
}

static void reduce(lw_worker *worker) {
    lw_kernels_of(worker)->norm_reduce(find_values(worker, true), worker->planes);
}

static inline void compute_output(lw_worker *worker) {
    if (!lw_follows_reduce(worker))
        find_values(worker, !worker->reduction->steps->reduce);
    find_output(worker);
    lw_kernels_of(worker)->norm_apply(&worker->task.norm, worker->planes);
}

static void apply(lw_worker *worker) {
    compute_output(worker);
    lw_tile_commit(&worker->tile, LW_ROLE_OUT);
}

/* A lone line has no others to share its work with. Long lines of reals that stream go one by one
 * too: they are bound by memory, which is quickest when it reads and writes by short turns. */
static bool line_by_line(lw_worker *worker) {
    const lw_kernels *kernels = lw_kernels_of(worker);
    const lw_tile shape = lw_tile_shape(&worker->tile);
    const lw_panel *out = &worker->task.norm.out;
    if (shape.across || !(shape.lines == 1 || (out->stream && lw_dtype_size(out->dtype) > 2 &&
                                               shape.width > LONG_LINE)))
        return false;
    lw_norm_tile *task = find_values(worker, true);
    find_output(worker);
    const int64_t done = kernels->norm_lines(task);
    if (done < task->shape.lines) {
        task->shape.lines -= done;
        lw_skip_lines(&task->x, done), lw_skip_lines(&task->out, done);
        lw_skip_lines(&task->weight, done), lw_skip_lines(&task->bias, done);
        kernels->norm_reduce(task, worker->planes);
        kernels->norm_apply(task, worker->planes);
    }
    lw_tile_commit(&worker->tile, LW_ROLE_OUT);
    return true;
}

static void widen(lw_worker *worker, lw_stats *stats) {
    lw_kernels_of(worker)->norm_widen(worker->planes, lw_rows_of(worker),
                                      worker->tile.count[LW_BLOCK], stats);
}

static void narrow(lw_worker *worker, const lw_stats *stats) {
    worker->task.norm.plain = lw_kernels_of(worker)->norm_narrow(
        stats, lw_rows_of(worker), job_of(worker)->args->eps, worker->planes);
}

static void merge(const lw_reduction *reduction, lw_stats *stats, const lw_stats *later,
                  int64_t rows) {
    (void)reduction;
    for (int64_t r = 0; r < rows; r++)
        stats[r].moments = lw_moments_merge(stats[r].moments, later[r].moments);
}

/* ---- Statistics in and out ------------------------------------------------------------------- */

static const int64_t *offsets_of(const lw_worker *worker, lw_role role) {
    int64_t *offsets = lw_plane(worker, SPARE_PLANE);
    lw_tile_row_offsets(&worker->tile, role, offsets);
    return offsets;
}

void lw_recall_moments(lw_worker *worker, lw_state_args state) {
    const char *data = lw_problem_of(worker)->operand[LW_ROLE_MOMENTS].data;
    const int64_t *offsets = offsets_of(worker, LW_ROLE_MOMENTS);
    for (int64_t r = 0; r < lw_rows_of(worker); r++)
        worker->stats[r].moments = lw_load_state(data + offsets[r], state);
}

static void recall(lw_worker *worker) {
    lw_recall_moments(worker, job_of(worker)->args->moments);
    narrow(worker, worker->stats);
}

static void report_statistic(const lw_worker *worker, lw_role role, lw_statistic statistic) {
    if (!lw_has(lw_problem_of(worker), role))
        return;
    double *values = lw_plane(worker, SPARE_PLANE);
    for (int64_t r = 0; r < lw_rows_of(worker); r++)
        values[r] =
            lw_moments_read(worker->stats[r].moments, statistic, job_of(worker)->correction);
    lw_tile_write_rows(&worker->tile, role, values);
}

static void report_state(const lw_worker *worker) {
    const lw_problem *problem = lw_problem_of(worker);
    if (!lw_has(problem, LW_ROLE_MOMENTS_OUT))
        return;
    char *data = problem->operand[LW_ROLE_MOMENTS_OUT].data;
    const int64_t *offsets = offsets_of(worker, LW_ROLE_MOMENTS_OUT);
    for (int64_t r = 0; r < lw_rows_of(worker); r++)
        if (r == 0 || offsets[r] != offsets[r - 1]) /* the members of a group share one state */
            lw_merge_into_state(data + offsets[r], job_of(worker)->args->moments_out,
                                worker->stats[r].moments);
}

static void report(lw_worker *worker) {
    lw_kernels_of(worker)->norm_widen(worker->planes, lw_rows_of(worker), job_of(worker)->count,
                                      worker->stats);
    report_statistic(worker, LW_ROLE_MEAN, LW_MEAN);
    report_statistic(worker, LW_ROLE_VARIANCE, LW_VARIANCE);
    report_state(worker);
}

/* ---- The gradient of mean_var ---------------------------------------------------------------- */

static bool read_or_clear(const lw_worker *worker, lw_role role, int plane) {
    const bool given = lw_has(lw_problem_of(worker), role);
    if (given)
        lw_tile_read_rows(&worker->tile, role, lw_plane(worker, plane));
    else
        memset(lw_plane(worker, plane), 0, (size_t)lw_rows_of(worker) * sizeof(double));
    return given;
}

/* It is linear in x, so it is a norm with other gains. */
static void apply_gradient(lw_worker *worker) {
    const job *j = job_of(worker);
    read_or_clear(worker, LW_ROLE_MEAN, LW_GRADIENT_PLANE);
    const bool has_variance = read_or_clear(worker, LW_ROLE_VARIANCE, LW_GRADIENT_PLANE + 1);
    const double length = (double)j->count, of_mean = 1 / length;
    const double of_variance = has_variance ? 2 / fmax(length - j->correction, 0) : 0;
    const bool flagged = lw_kernels_of(worker)->mean_var_gains(lw_rows_of(worker), of_mean,
                                                               of_variance, worker->planes);
    compute_output(worker);
    for (int64_t r = 0; flagged && r < lw_rows_of(worker); r++)
        if (lw_read_plane(worker, LW_RANGE_FLAG_PLANE, r) != 0 &&
            isfinite(lw_read_plane(worker, LW_SPREAD_PLANE, r)))
            lw_mean_var_fallback_apply(worker, r, of_mean, of_variance);
    lw_tile_commit(&worker->tile, LW_ROLE_OUT);
}

/* ---- Entries --------------------------------------------------------------------------------- */

static lw_status run(const lw_context *context, const lw_problem *problem, job *j,
                     void (*write)(lw_worker *)) {
    const bool given = lw_has(problem, LW_ROLE_MOMENTS),
               reports = !write || lw_has(problem, LW_ROLE_MOMENTS_OUT);
    const lw_steps steps = {.begin = begin,
                            .shortcut = write == apply && !given && !reports ? line_by_line : NULL,
                            .reduce = given ? NULL : reduce,
                            .recall = recall,
                            .report = reports ? report : NULL,
                            .apply = write,
                            .widen = widen,
                            .narrow = narrow,
                            .merge = merge};
    lw_reduction reduction = {.steps = &steps, .args = j};
    LW_TRY(lw_choose_isa(&reduction.isa));
    j->count = given ? j->args->moments.count : problem->length;
    j->normalised = lw_has(problem, LW_ROLE_SUM) ? LW_ROLE_SUM : LW_ROLE_X;
    const lw_operand *operand = problem->operand;
    const lw_dtype in = operand[j->normalised].dtype;
    reduction.kernels = lw_kernels_for(reduction.isa, problem->arithmetic, in,
                                       write ? operand[LW_ROLE_OUT].dtype : in);
    reduction.side_types = 1U << problem->arithmetic | 1U << in;
    if (j->normalised == LW_ROLE_SUM) {
        const lw_dtype x = operand[LW_ROLE_X].dtype, residual = operand[LW_ROLE_RESIDUAL].dtype;
        const bool alike = x == in && residual == in;
        /* On the way through f32, other terms would round a 16-bit sum twice. */
        j->adders = lw_kernels_for(reduction.isa,
                                   !alike && lw_dtype_size(in) == 2 ? LW_F64 : problem->arithmetic,
                                   x, x == in ? residual : in);
    }
    return lw_run_reduction(context, problem, &reduction);
}

lw_status lw_cpu_norm(const lw_context *context, const lw_problem *problem,
                      const lw_norm_args *args) {
    return run(context, problem, &(job){.args = args}, apply);
}

lw_status lw_cpu_mean_var(const lw_context *context, const lw_problem *problem,
                          const lw_mean_var_args *args) {
    const lw_norm_args norm = {.centred = true, .moments_out = args->moments_out};
    return run(context, problem, &(job){.args = &norm, .correction = args->correction}, NULL);
}

lw_status lw_cpu_mean_var_backward(const lw_context *context, const lw_problem *problem,
                                   const lw_mean_var_args *args) {
    const lw_norm_args norm = {.centred = true};
    return run(context, problem, &(job){.args = &norm, .correction = args->correction},
               apply_gradient);
}
