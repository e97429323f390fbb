#include "cuda/tiling.h"

#include "cuda/tuning.h"

enum {
    TILE_KIB = 47, /* of planes, where several rows share a block */
    TILE_ELEMENTS = LW_USUAL_PACKS * LW_PACK * LW_BLOCK_THREADS,
    MANY_WAVES = 8,         /* beside which a last one that is nearly empty costs little */
    MOST_RESIDENT = 32,     /* blocks on a multiprocessor */
    RUNTIME_BYTES = 1 << 10 /* of shared memory for each block */
};

/* A table that is looked up moves where the positions do. */
static const int64_t *row_strides(const lw_problem *problem, const lw_cuda_task *task,
                                  lw_roles role) {
    return problem->operand[task->looked_up >> role & 1 ? LW_ROLE_POSITIONS : role].stride;
}

static lw_roles side_inputs(const lw_cuda_task *task) {
    return task->read &
           ~(1U << LW_ROLE_X | (lw_roles)(task->over_residual != 0) << LW_ROLE_RESIDUAL);
}

bool lw_cuda_repeats(const lw_problem *problem, const lw_cuda_task *task, lw_roles role,
                     int dimensions) {
    if (!(side_inputs(task) >> role & 1))
        return false;
    for (int d = 0; d < dimensions; d++)
        if (row_strides(problem, task, role)[d])
            return false;
    return true;
}

int64_t lw_cuda_pitch(const lw_problem *problem, const lw_cuda_task *task,
                      const lw_cuda_tiling *tiling, lw_roles role) {
    const int64_t columns = task->width[role] ? task->width[role] : tiling->tier.slice;
    const lw_dtype dtype =
        tiling->summed >> role & 1 ? problem->arithmetic : lw_cuda_plane_type(problem, role);
    const int64_t pitch =
        lw_round_up(lw_round_up(columns + !columns, LW_PACK) * lw_dtype_size(dtype), LW_CHUNK);
    /* An odd number of chunks spreads a column over the banks. */
    return tiling->tier.abreast > 1 ? pitch | LW_CHUNK : pitch;
}

/* The kept dimensions along which a block could go on using some planes: all of those that it sums,
 * or else the side inputs that broadcast. */
static unsigned repeated_dimensions(const lw_problem *problem, const lw_cuda_task *task,
                                    lw_roles summed) {
    unsigned common = 0;
    bool first = true;
    LW_EACH_ROLE(role, summed ? summed : side_inputs(task)) {
        unsigned own = 0;
        for (int d = 0; d < problem->kept; d++)
            own |= (unsigned)(row_strides(problem, task, role)[d] == 0) << d;
        if (own || summed) {
            common = first ? own : common & own;
            first = false;
        }
    }
    return common;
}

static void move_outwards(int64_t *values, int from, int to) {
    const int64_t moved = values[from];
    memmove(values + to + 1, values + to, (size_t)(from - to) * sizeof moved);
    values[to] = moved;
}

/* The outer dimensions that can move without splitting a tile's memory lines. */
static int count_movable_dimensions(const lw_problem *problem, int64_t abreast) {
    const int64_t size = lw_dtype_size(problem->operand[LW_ROLE_X].dtype);
    int64_t together = abreast > 1 ? size : problem->length * size;
    int movable = problem->kept;
    while (movable > 0 && together < LW_BANKS)
        together *= problem->size[--movable];
    return movable;
}

int lw_cuda_lead_with(lw_problem *problem, unsigned dimensions, int movable) {
    int count = 0;
    for (int d = 0; d < problem->kept; d++) {
        if (!(dimensions >> d & 1) || (d >= movable && d > count))
            continue;
        move_outwards(problem->size, d, count);
        LW_EACH_ROLE(role, problem->roles) {
            move_outwards(problem->operand[role].stride, d, count);
        }
        count++;
    }
    return count;
}

/* Returns the bytes of the planes. */
static int64_t choose_rows(const lw_cuda_gpu *gpu, const lw_problem *problem,
                           const lw_cuda_task *task, lw_cuda_tiling *tiling) {
    const lw_cuda_tier *tier = &tiling->tier;
    int64_t once = 0, each = 0;
    LW_EACH_ROLE(role, lw_cuda_planes(task)) {
        if (lw_cuda_host(problem, task, role) == role)
            *(lw_cuda_repeats(problem, task, role, problem->kept) ? &once : &each) +=
                lw_cuda_pitch(problem, task, tiling, role);
    }
    int64_t rows = tier->abreast;
    if (tier->team <= LW_WARP) {
        rows = lw_max(rows, LW_WARP / tier->team);
        /* A small problem is better spread over all the multiprocessors. */
        while (once + 2 * rows * each <= lw_cuda_tune(LW_TUNE_STAGED_TILE_KIB, TILE_KIB) << 10 &&
               2 * rows * tier->slice <= TILE_ELEMENTS &&
               problem->rows * tier->slices >= 4 * rows * gpu->multiprocessors)
            rows *= 2;
    }
    tiling->threads =
        tier->team > LW_WARP ? tier->team : lw_min(rows * tier->team, LW_BLOCK_THREADS);
    tiling->rows = lw_min(rows, problem->rows);
    return once + tiling->rows * each;
}

static int64_t blocks_for(const lw_cuda_tiling *tiling, int64_t rows) {
    return lw_ceil_div(rows, tiling->rows) * tiling->tier.slices;
}

/* The blocks that the GPU runs at once. */
static int64_t wave_of(const lw_cuda_gpu *gpu, const lw_problem *problem, const lw_cuda_task *task,
                       int64_t threads, int64_t plane_bytes) {
    const int64_t by_registers =
        problem->arithmetic == LW_F64 ? task->kernels->f64_blocks : task->kernels->blocks;
    const int64_t bytes = plane_bytes + RUNTIME_BYTES + LW_WARP_SLOTS * LW_PART_BYTES;
    const int64_t most = lw_min(MOST_RESIDENT, by_registers * LW_BLOCK_THREADS / threads);
    return lw_clamp(gpu->multiprocessor_bytes / bytes, 1, most) * gpu->multiprocessors;
}

/* The problem is some `distinct` rows that repeat, as tokens do for each head. A block takes all
 * the repeats of its tile, unless the blocks would then be too few, or end in a wave so empty that
 * it left the memory idle. */
static int64_t choose_period(const lw_cuda_tiling *tiling, int64_t distinct, int64_t repeats,
                             int64_t wave, int64_t least_waves) {
    for (int64_t waves = lw_max(least_waves, lw_ceil_div(blocks_for(tiling, distinct), wave));;
         waves++) {
        const int64_t room = waves * wave / tiling->tier.slices * tiling->rows;
        const int64_t visits = lw_ceil_div(repeats, room / distinct);
        int64_t at_once = lw_ceil_div(repeats, visits);
        if (distinct == 1) /* so that no tile is short or starts off a chunk */
            at_once = lw_ceil_div(at_once, tiling->rows) * tiling->rows;
        const int64_t period = lw_min(at_once, repeats) * distinct;
        const bool ends_well =
            waves >= MANY_WAVES || (blocks_for(tiling, period) - 1) % wave >= wave / 2;
        if (tiling->summed ? visits <= LW_MAX_SUMMED_ROWS : ends_well)
            return period;
    }
}

lw_cuda_tiling lw_cuda_choose_tiling(const lw_cuda_gpu *gpu, lw_problem *problem,
                                     const lw_cuda_task *task, lw_roles summed) {
    lw_cuda_tiling tiling = {.tier = lw_cuda_choose_tier(gpu, problem, task),
                             .summed = summed & task->written,
                             .period = problem->rows};
    const int64_t bytes = choose_rows(gpu, problem, task, &tiling);
    const int64_t wave = wave_of(gpu, problem, task, tiling.threads, bytes);
    const int64_t tiles = blocks_for(&tiling, problem->rows);
    /* Sums want few blocks, each of which leaves a partial one. All else wants a second wave, with
     * which the GPU evens out the work. */
    const int64_t waves = tiling.summed ? lw_ceil_div(tiles, wave * LW_MAX_SUMMED_ROWS) : 2;
    if (tiles <= waves * wave)
        return tiling;

    tiling.repeated = lw_cuda_lead_with(problem, repeated_dimensions(problem, task, tiling.summed),
                                        count_movable_dimensions(problem, tiling.tier.abreast));
    int64_t repeats = 1;
    for (int d = 0; d < tiling.repeated; d++)
        repeats *= problem->size[d];
    tiling.period = choose_period(&tiling, problem->rows / repeats, repeats, wave, waves);
    return tiling;
}
