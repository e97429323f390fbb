#include "cuda/rope_direct.h"

#include "cuda/plan.h"

enum {
    TABLES = 1U << LW_ROLE_COS | 1U << LW_ROLE_SIN,
    /* Below this the products of terms that are left out could pass the error bound. */
    MIN_MATRIX_SIZE = 16,
    MAX_MATRIX_SIZE = 256,
};

static bool is_vectorizable(const lw_problem *problem, const lw_cuda_rope_args *rope,
                            lw_roles role) {
    const int64_t position_stride = role == LW_ROLE_COS   ? rope->cos_row_stride
                                    : role == LW_ROLE_SIN ? rope->sin_row_stride
                                                          : 0;
    return problem->length % LW_PACK == 0 && lw_cuda_is_contiguous(problem, role) &&
           lw_cuda_is_aligned(problem, role) && position_stride % LW_CHUNK == 0;
}

/* Describes the job with its rows in groups that neighbouring warps can take with the same tables,
 * and returns the number of groups. It may reorder the problem's outer dimensions. */
static int64_t describe_groups(lw_problem *problem, const lw_cuda_args *args, int64_t group_rows,
                               lw_cuda_direct_job *job) {
    unsigned repeated = 0;
    bool is_innermost_repeated = false;
    int64_t repeats = 1;
    for (int d = 0; d < problem->kept; d++) {
        int64_t strides = 0;
        LW_EACH_ROLE(role, problem->roles & (TABLES | 1U << LW_ROLE_POSITIONS)) {
            strides |= problem->operand[role].stride[d];
        }
        repeated |= (unsigned)!strides << d;
        is_innermost_repeated = !strides;
        repeats *= strides ? 1 : problem->size[d];
    }
    /* Not if consecutive rows share their tables already, or too few are distinct to fill the
     * groups. */
    const bool regroups = !is_innermost_repeated && problem->rows / repeats >= 8 * group_rows &&
                          lw_cuda_has_32bit_strides(problem, 0);
    if (regroups)
        lw_cuda_lead_with(problem, repeated, problem->kept);
    repeats = regroups ? repeats : 1;
    lw_cuda_describe_direct(problem, args, job);
    job->order =
        (lw_cuda_row_order){(uint32_t)(problem->rows / repeats), lw_cuda_make_divisor(repeats)};
    return lw_ceil_div(job->order.distinct_rows, group_rows) * repeats;
}

bool lw_cuda_can_use_tensor_cores(const lw_problem *problem) {
    return problem->arithmetic == LW_F32 && lw_dtype_size(problem->operand[LW_ROLE_X].dtype) == 2 &&
           problem->length >= MIN_MATRIX_SIZE && problem->length <= MAX_MATRIX_SIZE &&
           problem->rows <= LW_MAX_DIRECT_ROWS;
}

/* Of bf16, to hold a value exactly. */
static int32_t count_terms(lw_dtype dtype) {
    return dtype == LW_BF16 ? 1 : dtype == LW_F16 ? 2 : LW_MAX_TERMS;
}

static lw_cuda_matrix_mode choose_terms(const lw_problem *problem, const lw_cuda_rope_args *rope,
                                        int32_t *matrix_terms) {
    const lw_dtype x = problem->operand[LW_ROLE_X].dtype;
    *matrix_terms = 1;
    if (!rope->backward && x == LW_F16 && rope->matrix.dtype == LW_F16)
        return LW_MATRIX_F16;
    *matrix_terms = count_terms((lw_dtype)rope->matrix.dtype);
    const int64_t sin_terms = rope->backward ? count_terms(problem->operand[LW_ROLE_SIN].dtype) : 0;
    return (lw_cuda_matrix_mode)lw_min(count_terms(x) + sin_terms, LW_MAX_TERMS);
}

static lw_status launch_matrix(const lw_cuda_call *call, lw_problem *problem,
                               const lw_cuda_args *args, lw_cuda_matrix_mode mode,
                               int32_t matrix_terms) {
    const int64_t chunks = lw_ceil_div(problem->length, LW_MATRIX_CHUNK);
    const lw_cuda_matrix_kernel *kernel = lw_cuda_rope_matrix_kernels[mode];
    while (kernel->chunks < chunks)
        kernel++;
    const int64_t chunk_bytes =
        (int64_t)matrix_terms * kernel->chunks * LW_MATRIX_CHUNK * LW_MATRIX_CHUNK * 2;
    const int64_t resident = lw_min(chunks, call->gpu->block_bytes / chunk_bytes);
    lw_cuda_direct_job job;
    const int64_t tiles =
        lw_ceil_div(describe_groups(problem, args, LW_MATRIX_GROUP_ROWS, &job), 2);
    const int64_t warps =
        lw_min(lw_ceil_div(tiles, call->gpu->multiprocessors), kernel->threads / LW_WARP);
    job.matrix =
        (lw_cuda_matrix_plan){(uint32_t)tiles, (int32_t)warps, matrix_terms, (int32_t)resident};
    const lw_cuda_grid grid = {lw_min(lw_ceil_div(tiles, warps), call->gpu->multiprocessors),
                               kernel->threads, resident * chunk_bytes, 1};
    return lw_cuda_launch(call, kernel->function, grid, &job);
}

/* Copies an operand's rows to `to`, as rows of `padded_length`. */
static lw_status repack(const lw_cuda_call *call, const lw_problem *problem, const lw_operand *from,
                        const lw_operand *to, int64_t padded_length,
                        const lw_cuda_rope_args *lookup) {
    lw_problem copying = *problem;
    copying.roles = 1U << LW_ROLE_X | 1U << LW_ROLE_OUT | (lookup ? 1U << LW_ROLE_POSITIONS : 0);
    copying.operand[LW_ROLE_X] = *from;
    copying.operand[LW_ROLE_OUT] = *to;
    lw_cuda_job job;
    lw_cuda_describe(&copying, &(lw_cuda_args){.rope = {.length = 0}}, &job);
    if (lookup)
        job.args.rope = *lookup;
    job.args.rope.padded_length = (int32_t)padded_length;
    job.operand[0].looked_up = lookup;
    return lw_cuda_launch_items(call, lw_cuda_repack_kernel, problem->rows * padded_length, &job);
}

/* For operands that are all dense. */
static void merge_outer_dimensions(lw_problem *problem) {
    LW_EACH_ROLE(role, problem->roles) {
        int64_t *stride = problem->operand[role].stride;
        memmove(stride, stride + problem->kept - 1, 2 * sizeof *stride);
    }
    problem->size[0] = problem->rows, problem->size[1] = problem->length;
    problem->kept = 1, problem->rank = 2;
}

/* Operands that cannot move in vectors go through aligned scratch, which changes no bit. */
static lw_status rotate_repacked(lw_cuda_call *call, const lw_problem *problem,
                                 const lw_cuda_args *args, lw_roles repacked,
                                 lw_cuda_matrix_mode mode, int32_t matrix_terms) {
    lw_problem padded = *problem;
    padded.length = padded.size[padded.kept] = lw_round_up(problem->length, LW_PACK);
    LW_EACH_ROLE(role, repacked) {
        padded.operand[role] =
            lw_cuda_take_rows(call, problem, problem->operand[role].dtype, padded.length);
    }
    LW_EACH_ROLE(role, repacked & ~(1U << LW_ROLE_OUT)) {
        lw_cuda_rope_args lookup = args->rope;
        lookup.sin_row_stride = role == LW_ROLE_COS ? lookup.cos_row_stride : lookup.sin_row_stride;
        const bool is_looked_up = role != LW_ROLE_X && lw_has(problem, LW_ROLE_POSITIONS);
        LW_TRY(repack(call, problem, &problem->operand[role], &padded.operand[role], padded.length,
                      is_looked_up ? &lookup : NULL));
    }
    const lw_operand out = padded.operand[LW_ROLE_OUT];
    if (repacked & TABLES)
        padded.roles &= ~(1U << LW_ROLE_POSITIONS);
    if (repacked == (problem->roles & ~(1U << LW_ROLE_POSITIONS)))
        merge_outer_dimensions(&padded);
    LW_TRY(launch_matrix(call, &padded, args, mode, matrix_terms));
    if (!lw_roles_have(repacked, LW_ROLE_OUT))
        return LW_OK;
    return repack(call, problem, &out, &problem->operand[LW_ROLE_OUT], problem->length, NULL);
}

lw_status lw_cuda_rotate_by_matrix(lw_cuda_call *call, lw_problem *problem,
                                   const lw_cuda_args *args) {
    int32_t matrix_terms;
    const lw_cuda_matrix_mode mode = choose_terms(problem, &args->rope, &matrix_terms);
    const lw_roles operands = problem->roles & ~(1U << LW_ROLE_POSITIONS);
    lw_roles repacked = 0;
    LW_EACH_ROLE(role, operands) {
        if (!is_vectorizable(problem, &args->rope, role))
            repacked |= lw_roles_have(TABLES, role) ? TABLES : 1U << role;
    }
    /* With every operand in scratch the outer dimensions merge, and their strides cannot overflow.
     */
    const int64_t max_scratch_stride = problem->rows / problem->size[0] *
                                       lw_round_up(problem->length, LW_PACK) *
                                       (int64_t)sizeof(float);
    if (!lw_cuda_has_direct_rows(problem) || (repacked && max_scratch_stride > INT32_MAX))
        repacked = operands;
    return repacked ? rotate_repacked(call, problem, args, repacked, mode, matrix_terms)
                    : launch_matrix(call, problem, args, mode, matrix_terms);
}
