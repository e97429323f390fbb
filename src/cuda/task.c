#include "cuda/task.h"

#include "cuda/plan.h"

lw_operand lw_cuda_take_rows(lw_cuda_call *call, const lw_problem *problem, lw_dtype dtype,
                             int64_t width) {
    lw_operand rows = {.dtype = dtype};
    int64_t bytes = width * lw_dtype_size(rows.dtype);
    rows.stride[problem->kept] = lw_dtype_size(rows.dtype);
    for (int d = problem->kept - 1; d >= 0; d--) {
        rows.stride[d] = bytes;
        bytes *= problem->size[d];
    }
    rows.data = lw_cuda_take(call, bytes);
    return rows;
}

static lw_status merge_parts(const lw_cuda_call *call, const lw_cuda_task *task, lw_cuda_job job) {
    const int64_t team = lw_min(lw_power_above(job.part_count + 1) / 2, LW_BLOCK_THREADS);
    const int64_t threads = lw_max(team, LW_WARP);
    job.team_bits = lw_log2(team);
    const lw_cuda_grid grid = {lw_ceil_div(job.rows * team, threads), threads,
                               LW_WARP_SLOTS * LW_PART_BYTES, 1};
    return lw_cuda_launch(call, task->kernels->merge, grid, &job);
}

static lw_status launch(lw_cuda_call *call, const lw_problem *problem, const lw_cuda_task *task,
                        const lw_cuda_tiling *tiling) {
    const void *kernel = lw_cuda_kernel_for(task->kernels->tiles, problem);
    lw_cuda_job job;
    lw_cuda_grid grid = lw_cuda_plan(problem, task, tiling, &job);
    if (tiling->tier.on_chip || !job.part_count)
        return lw_cuda_launch(call, kernel, grid, &job);

    job.parts = lw_cuda_take(call, problem->rows * job.part_count * LW_PART_BYTES);
    lw_cuda_job reading = job;
    reading.phase = LW_REDUCE_PHASE;
    reading.written_end = reading.summed_end = job.read_end;
    LW_TRY(lw_cuda_launch(call, kernel, grid, &reading));
    LW_TRY(merge_parts(call, task, job));
    job.phase = LW_STORE_PHASE;
    if (!task->written) { /* a statistic needs no second look at its row */
        grid.blocks /= job.slices;
        job.slices = job.full_slices = 1;
        job.slice = job.read_end = job.written_end = job.summed_end = 0;
    }
    return lw_cuda_launch(call, kernel, grid, &job);
}

/* ---- Gradients of operands that broadcast ---------------------------------------------------- */

static lw_roles summed_roles(const lw_problem *problem, const lw_cuda_task *task) {
    lw_roles summed = 0;
    LW_EACH_ROLE(role, problem->roles & LW_SUMMED_ROLES) {
        const int rank = task->written >> role & 1 ? problem->rank : problem->kept;
        for (int d = 0; d < rank; d++)
            if (problem->size[d] > 1 && problem->operand[role].stride[d] == 0)
                summed |= 1U << role;
    }
    return summed;
}

/* Sends a gradient's terms to dense scratch, and describes the sum that finishes it. Those with a
 * plane are partly summed already, into the tiling's period of rows. */
static void divert(lw_cuda_call *call, lw_problem *problem, const lw_cuda_tiling *tiling,
                   lw_role role, lw_problem *sum) {
    const bool has_plane = lw_roles_have(tiling->summed, role);
    lw_operand *terms = &problem->operand[role];
    lw_problem whole = *problem;
    whole.operand[LW_ROLE_OUT] = *terms;
    int64_t stride = lw_dtype_size(problem->arithmetic), repeats = 1;
    for (int d = problem->rank - 1; d >= 0; d--) {
        whole.size[d] = has_plane || d < problem->kept ? problem->size[d] : 1;
        terms->stride[d] = stride;
        stride *= whole.size[d];
    }
    if (has_plane && tiling->repeated) {
        for (int d = 0; d < tiling->repeated; d++)
            repeats *= whole.size[d], whole.size[d] = 1;
        whole.size[tiling->repeated - 1] = tiling->period / (problem->rows / repeats);
        stride = stride / problem->rows * tiling->period;
    }
    terms->dtype = problem->arithmetic;
    terms->data = lw_cuda_take(call, stride);
    whole.operand[LW_ROLE_X] = *terms;
    lw_fold_for_sum(&whole, 1U << LW_ROLE_X | 1U << LW_ROLE_OUT, LW_ROLE_OUT, sum);
}

lw_status lw_cuda_sum_rows(lw_cuda_call *call, const lw_problem *problem) {
    const lw_cuda_task task = {.kernels = &lw_cuda_sum_operator, .read = 1U << LW_ROLE_X};
    return lw_cuda_run_task(call, problem, &task);
}

lw_status lw_cuda_run_task(lw_cuda_call *call, const lw_problem *problem,
                           const lw_cuda_task *task) {
    const lw_roles summed = summed_roles(problem, task);
    lw_problem arranged = *problem, sums[2]; /* no operator has more */
    const lw_cuda_tiling tiling = lw_cuda_choose_tiling(call->gpu, &arranged, task, summed);
    int count = 0;
    LW_EACH_ROLE(role, summed) { divert(call, &arranged, &tiling, role, &sums[count++]); }
    LW_TRY(launch(call, &arranged, task, &tiling));
    for (int i = 0; i < count; i++)
        LW_TRY(lw_cuda_sum_rows(call, &sums[i]));
    return LW_OK;
}
