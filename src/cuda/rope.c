/* Chooses how to rotate a row: on tensor cores, staged in shared memory by packs or
 * by maps, or from a copy in scratch. */
#include "cuda/operators.h"
#include "cuda/plan.h"
#include "cuda/rope_direct.h"
#include "cuda/rotation_tables.h"

enum { X = 1U << LW_ROLE_X, OUT = 1U << LW_ROLE_OUT, WEIGHT = 1U << LW_ROLE_WEIGHT };
enum { TABLES = 1U << LW_ROLE_COS | 1U << LW_ROLE_SIN };

static lw_status rotate_unstaged(lw_cuda_call *call, const lw_problem *problem,
                                 const lw_cuda_args *args, const lw_norm_args *norm_args) {
    const int64_t length = problem->length;
    const lw_operand copy =
        lw_cuda_take_rows(call, problem, problem->arithmetic, lw_round_up(length, LW_PACK));
    if (norm_args) {
        lw_problem norm = *problem;
        norm.roles &= X | OUT | WEIGHT;
        norm.operand[LW_ROLE_OUT] = copy;
        LW_TRY(lw_cuda_norm(call, &norm, norm_args));
    }
    lw_cuda_job job;
    lw_cuda_describe(problem, args, &job);
    job.args.rope.copy = copy.data;
    LW_EACH_ROLE(role, TABLES) {
        job.operand[job.plane[role].operand].looked_up = lw_has(problem, LW_ROLE_POSITIONS);
    }
    if (!norm_args)
        LW_TRY(lw_cuda_launch_items(call, lw_cuda_kernel_for(lw_cuda_copy_rows_kernel, problem),
                                    problem->rows * length, &job));
    return lw_cuda_launch_items(call, lw_cuda_kernel_for(lw_cuda_rotate_rows_kernel, problem),
                                lw_ceil_div(problem->rows, LW_UNSTAGED_ROWS) * length, &job);
}

static bool is_whole_packs(const lw_rotation *rotation) {
    return rotation->form == LW_PAIRS && rotation->block_count == 1 && rotation->length > 0 &&
           rotation->start % LW_PACK == 0 && rotation->length % (2 * LW_PACK) == 0;
}

static lw_status rotate_staged(lw_cuda_call *call, lw_problem *problem, const lw_rope_args *given,
                               const lw_cuda_args *args) {
    const lw_rotation *rotation = given->rotation;
    const bool by_packs = is_whole_packs(rotation);
    lw_roles maps = 0;
    if (!by_packs)
        LW_TRY(lw_cuda_bind_maps(call, problem, given, args->rope.backward, &maps));
    /* A thread must write only what it has read, unless it reads the normalised copy. */
    const bool in_place = given->norm || (by_packs && rotation->pairing == rotation->output);
    lw_cuda_task task = {.kernels = &lw_cuda_rope_operator,
                         .args = *args,
                         .read = (problem->roles & (X | WEIGHT | TABLES)) | maps,
                         .written = OUT,
                         .works = given->norm,
                         .over_x = in_place ? OUT : 0,
                         .looked_up = lw_has(problem, LW_ROLE_POSITIONS) ? TABLES : 0};
    LW_EACH_ROLE(role, TABLES) { task.width[role] = (int32_t)rotation->length >> given->per_pair; }
    LW_EACH_ROLE(role, maps) { task.width[role] = (int32_t)lw_round_up(rotation->dim, LW_PACK); }
    if (rotation->length > 0 && lw_cuda_choose_tier(call->gpu, problem, &task).on_chip)
        return lw_cuda_run_task(call, problem, &task);
    if (by_packs)
        LW_TRY(lw_cuda_bind_maps(call, problem, given, args->rope.backward, &maps));
    return rotate_unstaged(call, problem, args, given->norm);
}

static lw_status rotate(lw_cuda_call *call, const lw_problem *folded, const lw_rope_args *given,
                        bool backward) {
    const lw_rotation *rotation = given->rotation;
    lw_problem problem = *folded;
    LW_EACH_ROLE(role, TABLES) { /* only the f64 kernels read f64 tables */
        if (problem.operand[role].dtype == LW_F64)
            problem.arithmetic = LW_F64;
    }
    lw_cuda_args args = {.rope = {.backward = backward,
                                  .per_pair = given->per_pair,
                                  .read = backward ? rotation->output : rotation->pairing,
                                  .written = backward ? rotation->pairing : rotation->output,
                                  .start = (int32_t)rotation->start,
                                  .length = (int32_t)rotation->length,
                                  .table_rows = given->table_rows,
                                  .cos_row_stride = given->cos_row_stride,
                                  .sin_row_stride = given->sin_row_stride}};
    if (given->norm)
        args.rope.norm = lw_cuda_norm_args_of(given->norm);

    if (rotation->form == LW_DENSE) {
        LW_TRY(lw_cuda_get_matrix(call, &problem, given, backward, &args.rope.matrix));
        return !given->norm && lw_cuda_can_use_tensor_cores(&problem)
                   ? lw_cuda_rotate_by_matrix(call, &problem, &args)
                   : rotate_unstaged(call, &problem, &args, given->norm);
    }
    return rotate_staged(call, &problem, given, &args);
}

lw_status lw_cuda_rope(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    return rotate(call, problem, args, false);
}

lw_status lw_cuda_rope_backward(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    return rotate(call, problem, args, true);
}
