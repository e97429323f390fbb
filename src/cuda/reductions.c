/* Softmax and the norms, forward and backward, as tasks. */
#include "cuda/operators.h"
#include "cuda/plan.h"

enum { X = 1U << LW_ROLE_X, OUT = 1U << LW_ROLE_OUT, GRAD = 1U << LW_ROLE_GRAD };

/* Which probabilities are 0 depends on the whole row's maximum, so its slices must know that first.
 */
static lw_status run_after_row_max(lw_cuda_call *call, const lw_problem *problem,
                                   const lw_cuda_task *task) {
    lw_problem backward = *problem;
    backward.roles |= 1U << LW_ROLE_ROW_MAX;
    backward.operand[LW_ROLE_ROW_MAX] = lw_cuda_take_rows(call, problem, problem->arithmetic, 1);

    lw_problem forward = backward;
    lw_cuda_task finding = *task;
    forward.roles &= ~(lw_roles)(GRAD | OUT | LW_SUMMED_ROLES);
    finding.kernels = &lw_cuda_softmax_operator;
    finding.read &= forward.roles;
    finding.written = 0;
    LW_TRY(lw_cuda_run_task(call, &forward, &finding));
    return lw_cuda_run_task(call, &backward, task);
}

lw_status lw_cuda_softmax(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    const lw_softmax_args *given = args;
    const bool backward = lw_has(problem, LW_ROLE_GRAD), capped = given->softcap != 0;
    const bool per_row = given->output == LW_LOG_SUM;
    const double unit = given->from_output ? 1 : lw_logit_unit(problem, given);
    lw_cuda_task task = {
        .kernels = backward ? &lw_cuda_softmax_backward_operator : &lw_cuda_softmax_operator,
        .args.softmax = {.given = *given,
                         .unit = unit,
                         .per_unit = 1 / unit,
                         .unit_log2 = (float)(fmin(unit, 0x1p100) * M_LOG2E),
                         .capped = capped,
                         .scale = given->scale / (capped ? given->softcap : unit),
                         .cap = given->softcap / unit},
        .read = problem->roles & (X | 1U << LW_ROLE_MASK | (per_row ? 0 : GRAD)),
        .written = problem->roles & ((per_row && !backward ? 0 : OUT) | 1U << LW_ROLE_MASK_GRAD),
        .works = unit != 1 ||
                 problem->roles & (1U << LW_ROLE_MASK | 1U << LW_ROLE_QUERY | 1U << LW_ROLE_SINK),
        /* A softcap's derivative needs x again. */
        .over_x = OUT | (backward && capped ? 0 : 1U << LW_ROLE_WORK)};
    const bool weighs_logits = backward && given->output == LW_PROBABILITIES && !given->from_output;
    if (weighs_logits && lw_cuda_choose_tier(call->gpu, problem, &task).slices > 1)
        return run_after_row_max(call, problem, &task);
    return lw_cuda_run_task(call, problem, &task);
}

lw_cuda_norm_args lw_cuda_norm_args_of(const lw_norm_args *args) {
    return (lw_cuda_norm_args){.given = *args, .min_magnitude = sqrt(args->eps) * 0x1p-50};
}

/* On the way through f32, terms of other types would round a 16-bit sum twice. */
static bool adds_in_f64(const lw_problem *problem) {
    if (!lw_has(problem, LW_ROLE_SUM) || problem->arithmetic == LW_F64)
        return false;
    const lw_dtype sum = problem->operand[LW_ROLE_SUM].dtype;
    return lw_dtype_size(sum) == 2 && (problem->operand[LW_ROLE_X].dtype != sum ||
                                       problem->operand[LW_ROLE_RESIDUAL].dtype != sum);
}

lw_status lw_cuda_norm(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    if (adds_in_f64(problem)) {
        lw_problem wide = *problem;
        wide.arithmetic = LW_F64;
        return lw_cuda_norm(call, &wide, args);
    }
    const lw_cuda_task task = {
        .kernels = lw_has(problem, LW_ROLE_GRAD) ? &lw_cuda_norm_backward_operator
                                                 : &lw_cuda_norm_operator,
        .args.norm = lw_cuda_norm_args_of(args),
        .read = problem->roles &
                (X | GRAD | 1U << LW_ROLE_RESIDUAL | 1U << LW_ROLE_WEIGHT | 1U << LW_ROLE_BIAS),
        .written = problem->roles & (OUT | 1U << LW_ROLE_SUM | LW_SUMMED_ROLES),
        .has_statistics = lw_has(problem, LW_ROLE_MOMENTS),
        .over_x = OUT,
        .over_residual = problem->roles & 1U << LW_ROLE_SUM};
    return lw_cuda_run_task(call, problem, &task);
}

static lw_status run_on_moments(lw_cuda_call *call, const lw_problem *problem,
                                const lw_mean_var_args *args, const lw_cuda_operator *kernels) {
    const lw_cuda_task task = {
        .kernels = kernels,
        .args.norm = {.given = {.centred = true, .moments_out = args->moments_out},
                      .correction = args->correction},
        .read = X,
        .written = problem->roles & OUT,
        .over_x = OUT};
    return lw_cuda_run_task(call, problem, &task);
}

lw_status lw_cuda_mean_var(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    return run_on_moments(call, problem, args, &lw_cuda_norm_operator);
}

lw_status lw_cuda_mean_var_backward(lw_cuda_call *call, const lw_problem *problem,
                                    const void *args) {
    return run_on_moments(call, problem, args, &lw_cuda_mean_var_backward_operator);
}

lw_status lw_cuda_welford(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    lw_cuda_job job;
    lw_cuda_describe(problem, &(lw_cuda_args){.welford = *(const lw_welford_args *)args}, &job);
    return lw_cuda_launch_items(call, lw_cuda_welford_kernel, problem->rows, &job);
}

/* Each element is the sum of an empty row. */
lw_status lw_cuda_clear(lw_cuda_call *call, const lw_problem *problem, const void *args) {
    (void)args;
    lw_problem empty = *problem;
    empty.roles |= OUT;
    empty.operand[LW_ROLE_OUT] = problem->operand[LW_ROLE_X];
    empty.length = empty.size[empty.kept] = 0;
    return lw_cuda_sum_rows(call, &empty);
}
