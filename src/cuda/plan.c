#include "cuda/plan.h"

/* Threads whose chunks span the banks. */
enum { FEW_LANES = LW_BANKS / LW_CHUNK };

/* Under this, most of a misaligned row would be its ends. */
enum { SHORT_ROW_BYTES = 256 };

/* Exact for any index under 2^63 (Granlund and Montgomery). */
static lw_cuda_dimension make_dimension(int64_t size, bool divides) {
    if (!divides || size < 2)
        return (lw_cuda_dimension){.size = size};
    const int bits = lw_log2(lw_power_above(size));
    const __uint128_t one = (__uint128_t)1 << (63 + bits);
    return (lw_cuda_dimension){size, (uint64_t)((one - 1) / (uint64_t)size + 1), bits - 1};
}

bool lw_cuda_is_even(const lw_problem *problem, const int64_t *stride, int first, int end) {
    for (int d = first; d + 1 < end; d++)
        if (stride[d] != stride[d + 1] * problem->size[d + 1])
            return false;
    return true;
}

static void open_job(const lw_problem *problem, const lw_cuda_args *args, lw_cuda_job *job) {
    *job = (lw_cuda_job){.rows = problem->rows,
                         .length = problem->length,
                         .roles = problem->roles,
                         .kept = problem->kept,
                         .rank = problem->rank,
                         .args = *args};
    for (int d = 0; d < problem->rank; d++)
        job->dimension[d] = make_dimension(problem->size[d], d != 0 && d != problem->kept);
}

/* Appends to the job's `count` operands, and returns their new number. */
static int32_t add_operands(const lw_problem *problem, lw_roles roles, int32_t count,
                            lw_cuda_job *job) {
    LW_EACH_ROLE(role, roles) {
        const lw_operand *given = &problem->operand[role];
        lw_cuda_operand *operand = &job->operand[count];
        job->plane[role].operand = (uint8_t)count++;
        operand->role = (uint8_t)role;
        if (role != LW_ROLE_QUERY) {
            job->plane[role].dtype = (uint8_t)given->dtype;
            operand->data = given->data;
            operand->size = (uint8_t)lw_dtype_size(given->dtype);
        }
        memcpy(operand->stride, given->stride, (size_t)problem->rank * sizeof(int64_t));
        operand->row_stride = given->stride[problem->kept - 1];
        operand->even_rows = lw_cuda_is_even(problem, given->stride, 0, problem->kept);
        operand->even_columns =
            lw_cuda_is_even(problem, given->stride, problem->kept, problem->rank);
    }
    return count;
}

void lw_cuda_describe(const lw_problem *problem, const lw_cuda_args *args, lw_cuda_job *job) {
    open_job(problem, args, job);
    add_operands(problem, problem->roles, 0, job);
}

/* Returns where the last one ends. */
static int64_t lay_out_planes(const lw_problem *problem, const lw_cuda_task *task,
                              const lw_cuda_tiling *tiling, int64_t at, lw_cuda_job *job) {
    const lw_roles roles = lw_cuda_planes(task);
    LW_EACH_ROLE(role, roles) {
        if (lw_cuda_host(problem, task, role) != role)
            continue;
        lw_cuda_plane *plane = &job->plane[role];
        const int64_t pitch = lw_cuda_pitch(problem, task, tiling, role);
        const bool shared = lw_cuda_repeats(problem, task, role, problem->kept);
        plane->at = (uint32_t)at;
        plane->pitch = shared ? 0 : (uint32_t)pitch;
        plane->adds = tiling->summed >> role & 1;
        at += lw_round_up(shared ? pitch : pitch * tiling->rows, LW_BANKS);
    }
    LW_EACH_ROLE(role, roles) {
        const lw_cuda_plane *host = &job->plane[lw_cuda_host(problem, task, role)];
        job->plane[role].at = host->at;
        job->plane[role].pitch = host->pitch;
    }
    job->plane[LW_ROLE_WORK].dtype = (uint8_t)problem->arithmetic;
    return at;
}

/* Whether the data, and the strides of all but a set of dimensions, keep chunks aligned. */
static bool keeps_alignment(const lw_cuda_job *job, const lw_cuda_operand *operand, unsigned but) {
    uintptr_t bits = (uintptr_t)operand->data;
    for (int d = 0; d < job->rank; d++)
        bits |= but >> d & 1 ? 0 : (uintptr_t)operand->stride[d];
    return bits % LW_CHUNK == 0;
}

static int64_t plane_rows(const lw_cuda_job *job, const lw_cuda_operand *operand) {
    return operand->pitch ? job->tile_rows : 1;
}

/* The columns of a row's runs, if they are dense, short and evenly spaced; else 1. */
static int64_t short_run(const lw_cuda_job *job, const lw_cuda_operand *operand) {
    const int64_t run = job->dimension[job->rank - 1].size;
    const bool in_runs = job->rank == job->kept + 2 && !operand->even_columns &&
                         operand->stride[job->rank - 1] == operand->size;
    return in_runs && run < LW_LONG_RUN ? run : 1;
}

/* Whether each run is whole chunks, or makes them with those of the tile's other rows. */
static bool has_aligned_runs(const lw_cuda_job *job, const lw_cuda_operand *operand) {
    const int64_t run = short_run(job, operand), bytes = run * operand->size;
    const unsigned along = run > 1 ? 1U << (job->rank - 1) : 0;
    if (run > 1 ? job->slice % run != 0 : !operand->even_columns)
        return false;
    if (bytes % LW_CHUNK == 0)
        return keeps_alignment(job, operand, along);
    const int64_t counts =
        job->dimension[job->kept - 1].size | plane_rows(job, operand) | job->period;
    return operand->row_stride == bytes && counts * bytes % LW_CHUNK == 0 &&
           keeps_alignment(job, operand, along | 1U << (job->kept - 1));
}

/* The bytes of an operand's row, if they are one dense run; else -1. */
static int64_t dense_row_bytes(const lw_cuda_job *job, const lw_cuda_operand *operand) {
    const int64_t length = operand->width ? operand->width : job->length;
    const bool dense = operand->even_columns && !operand->looked_up &&
                       (operand->stride[job->rank - 1] == operand->size || length == 1);
    return dense ? length * operand->size : -1;
}

static lw_cuda_route choose_route(const lw_cuda_job *job, const lw_cuda_operand *operand) {
    const int64_t size = operand->size, inner = job->dimension[job->kept - 1].size;
    const int64_t rows = plane_rows(job, operand), down = operand->row_stride;
    const bool strided = down && lw_abs(down) < lw_abs(operand->stride[job->rank - 1]) &&
                         !operand->looked_up &&
                         lw_min(rows, operand->even_rows ? rows : inner) * size >= LW_CHUNK;
    if (size > 1 && (strided || short_run(job, operand) > 1) && has_aligned_runs(job, operand))
        return LW_ALIGNED_RUNS;
    if (size > 1 && strided)
        return LW_ANY_COLUMNS;
    const int64_t bytes = dense_row_bytes(job, operand);
    if (bytes <= 0)
        return LW_ANY_ROWS;
    const bool joined = operand->even_rows && down == bytes && job->slices == 1;
    if (bytes % LW_CHUNK == 0 && keeps_alignment(job, operand, ~0U << job->kept))
        return (rows == 1 && operand->even_rows) || (joined && operand->pitch == bytes)
                   ? LW_FLAT
                   : LW_ALIGNED_ROWS;
    if (size == 1)
        return LW_ANY_ROWS;
    return joined && bytes < SHORT_ROW_BYTES ? LW_SHORT_ROWS : LW_DENSE_ROWS;
}

static void prepare_route(const lw_cuda_job *job, int64_t threads, lw_cuda_operand *operand) {
    operand->at = job->plane[operand->role].at;
    operand->pitch = job->plane[operand->role].pitch;
    const lw_cuda_route route = choose_route(job, operand);
    operand->route = (uint8_t)route;
    const int64_t bytes = dense_row_bytes(job, operand), down = operand->row_stride;
    if (bytes > 0 && operand->even_rows && (down == bytes || down == 0)) {
        operand->low = (uintptr_t)operand->data;
        operand->high = operand->low + (uintptr_t)((job->rows - 1) * down + bytes);
    }
    const int64_t rows = plane_rows(job, operand);
    const int64_t columns = operand->width ? operand->width : job->slice;
    const int64_t run = route == LW_SHORT_ROWS     ? columns
                        : route == LW_ALIGNED_RUNS ? short_run(job, operand)
                                                   : 1;
    operand->run = (uint8_t)run;
    operand->half_per_run = (UINT32_C(1) << 31) / (uint32_t)run + 1;
    const bool across = route == LW_ALIGNED_RUNS || route == LW_ANY_COLUMNS;
    const int64_t lines = across ? columns / run : route == LW_SHORT_ROWS ? 1 : rows;
    const int64_t chunks = lw_ceil_div((across ? rows * run : columns) * operand->size, LW_CHUNK);
    operand->lane_bits =
        lw_log2(lw_max(threads / lw_power_above(lines), lw_min(FEW_LANES, lw_power_above(chunks))));
}

lw_cuda_grid lw_cuda_plan(const lw_problem *problem, const lw_cuda_task *task,
                          const lw_cuda_tiling *tiling, lw_cuda_job *job) {
    const lw_cuda_tier *tier = &tiling->tier;
    open_job(problem, &task->args, job);
    job->roles |= lw_cuda_planes(task);
    job->period = tiling->period;
    job->tile_rows = (int32_t)tiling->rows;
    job->slice = (int32_t)tier->slice;
    job->slices = (uint32_t)tier->slices;
    job->full_slices = tier->slices > 1 ? (uint32_t)(problem->length / tier->slice) : 1;
    job->rest = (int32_t)(problem->length - job->full_slices * tier->slice);
    job->team_bits = lw_log2(tier->team);
    job->part_count = tier->slices > 1 && !task->has_statistics ? job->slices : 0;

    job->read_end = add_operands(problem, task->read, 0, job);
    job->written_end = add_operands(problem, task->written & ~tiling->summed, job->read_end, job);
    job->summed_end = add_operands(problem, tiling->summed, job->written_end, job);
    add_operands(problem, problem->roles & ~lw_cuda_planes(task), job->summed_end, job);

    const int64_t cluster = tier->on_chip ? tier->slices : 1;
    const int64_t slots = LW_WARP_SLOTS + (cluster > 1 ? lw_round_up(tiling->rows, 2) : 0);
    const int64_t bytes = lay_out_planes(problem, task, tiling, slots * LW_PART_BYTES, job);
    for (int i = 0; i < job->summed_end; i++) {
        lw_cuda_operand *operand = &job->operand[i];
        operand->width = task->width[operand->role];
        operand->looked_up = task->looked_up >> operand->role & 1;
        operand->retained = lw_cuda_repeats(problem, task, operand->role, tiling->repeated);
        prepare_route(job, tiling->threads, operand);
    }
    return (lw_cuda_grid){lw_ceil_div(tiling->period, tiling->rows) * tier->slices, tiling->threads,
                          bytes, cluster};
}
