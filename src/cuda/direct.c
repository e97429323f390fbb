#include "cuda/direct.h"

#include "cuda/plan.h"

bool lw_cuda_is_contiguous(const lw_problem *problem, lw_roles role) {
    const lw_operand *operand = &problem->operand[role];
    return operand->stride[problem->rank - 1] == lw_dtype_size(operand->dtype) &&
           lw_cuda_is_even(problem, operand->stride, problem->kept, problem->rank);
}

bool lw_cuda_is_aligned(const lw_problem *problem, lw_roles role) {
    const lw_operand *operand = &problem->operand[role];
    uintptr_t bits = (uintptr_t)operand->data;
    for (int d = 0; d < problem->kept; d++)
        bits |= (uintptr_t)operand->stride[d];
    return bits % (operand->dtype == LW_BOOL ? LW_PACK : LW_CHUNK) == 0;
}

bool lw_cuda_has_32bit_strides(const lw_problem *problem, int first_dimension) {
    for (int d = first_dimension; d < problem->kept; d++)
        LW_EACH_ROLE(role, problem->roles) {
            if (lw_abs(problem->operand[role].stride[d]) > INT32_MAX)
                return false;
        }
    return true;
}

bool lw_cuda_has_direct_rows(const lw_problem *problem) {
    return problem->kept <= 3 && problem->rows <= LW_MAX_DIRECT_ROWS &&
           lw_cuda_has_32bit_strides(problem, 1);
}

lw_cuda_divisor lw_cuda_make_divisor(int64_t size) {
    const int64_t power = lw_power_above(size);
    const int64_t multiplier = power > size ? ((power - size) << 32) / lw_max(size, 1) + 1 : 0;
    return (lw_cuda_divisor){(uint32_t)size, (uint32_t)multiplier, lw_log2(power)};
}

void lw_cuda_describe_direct(const lw_problem *problem, const lw_cuda_args *args,
                             lw_cuda_direct_job *job) {
    const int kept = problem->kept;
    *job = (lw_cuda_direct_job){.row_count = (uint32_t)problem->rows,
                                .length = (int32_t)problem->length,
                                .roles = problem->roles,
                                .middle = lw_cuda_make_divisor(kept > 1 ? problem->size[1] : 1),
                                .inner = lw_cuda_make_divisor(kept > 2 ? problem->size[2] : 1),
                                .args = *args};
    LW_EACH_ROLE(role, problem->roles) {
        const lw_operand *operand = &problem->operand[role];
        const int slot = lw_cuda_get_slot((int)role);
        job->view[slot] = (lw_cuda_view){operand->data, operand->stride[0],
                                         kept > 1 ? (int32_t)operand->stride[1] : 0,
                                         kept > 2 ? (int32_t)operand->stride[2] : 0};
        job->dtype[slot] = (uint8_t)operand->dtype;
    }
}
