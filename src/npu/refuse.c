#include "npu/refuse.h"

#include "core/error.h"
#include "npu/layout.h"

enum { X_AND_OUT = 1 << LW_ROLE_X | 1 << LW_ROLE_OUT };

static const char *name_of(lw_role role) {
    static const char *const names[LW_ROLES] = {[LW_ROLE_X] = "x",
                                                [LW_ROLE_OUT] = "out",
                                                [LW_ROLE_WEIGHT] = "weight",
                                                [LW_ROLE_BIAS] = "bias",
                                                [LW_ROLE_RESIDUAL] = "residual",
                                                [LW_ROLE_SUM] = "sum",
                                                [LW_ROLE_MASK] = "mask",
                                                [LW_ROLE_SINK] = "sink",
                                                [LW_ROLE_QUERY] = "causal",
                                                [LW_ROLE_MEAN] = "mean",
                                                [LW_ROLE_VARIANCE] = "variance",
                                                [LW_ROLE_MOMENTS] = "stats",
                                                [LW_ROLE_MOMENTS_OUT] = "state",
                                                [LW_ROLE_COS] = "cos",
                                                [LW_ROLE_SIN] = "sin",
                                                [LW_ROLE_POSITIONS] = "positions"};
    return names[role] ? names[role] : "an operand";
}

static lw_status refuse_option(const char *device, const char *name) {
    return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: is given; the %s device does not take it", name,
                   device);
}

static lw_status check_operands(const char *device, const lw_problem *problem, lw_roles roles) {
    LW_EACH_ROLE(role, problem->roles & ~roles) { return refuse_option(device, name_of(role)); }
    LW_EACH_ROLE(role, problem->roles) {
        const lw_operand *operand = &problem->operand[role];
        if (operand->dtype == LW_F64)
            return LW_FAIL(LW_ERROR_UNSUPPORTED,
                           "%s: is f64; the %s device takes f32, f16 and bf16", name_of(role),
                           device);
        if ((uintptr_t)operand->data % (uintptr_t)lw_dtype_size(operand->dtype))
            return LW_FAIL(LW_ERROR_UNSUPPORTED,
                           "%s: is at %p; the %s device needs a multiple of the element's size",
                           name_of(role), (void *)operand->data, device);
    }
    return LW_OK;
}

lw_status lw_npu_check_addresses(const char *device, const lw_problem *problem,
                                 const lw_rope_args *rope, bool (*in_memory)(uint64_t, uint64_t)) {
    LW_EACH_ROLE(role, problem->roles) {
        const lw_operand *operand = &problem->operand[role];
        const bool table = role == LW_ROLE_COS || role == LW_ROLE_SIN;
        const int64_t length = table ? lw_npu_table_width(rope) : problem->length;
        if (length == 0 && (table || role == LW_ROLE_X))
            continue;
        int64_t low = 0, high = lw_dtype_size(operand->dtype);
        for (int d = 0; d < problem->rank; d++) {
            const int64_t size = table && d == problem->kept ? length : problem->size[d];
            *(operand->stride[d] < 0 ? &low : &high) += lw_max(size - 1, 0) * operand->stride[d];
        }
        if (!in_memory((uintptr_t)operand->data + (uint64_t)low, (uint64_t)(high - low)))
            return LW_FAIL(LW_ERROR_VALUE, "%s: at %p, is not in the %s device's memory",
                           name_of(role), (void *)operand->data, device);
    }
    return LW_OK;
}

/* With no f64 operand, only a number far from 1 asks for f64 arithmetic. */
static lw_status refuse_extreme(const char *device, const char *name, double value) {
    return LW_FAIL(LW_ERROR_UNSUPPORTED,
                   "%s: is %g, which needs f64 arithmetic; the %s device takes 0, or a magnitude "
                   "between 2^-50 and 2^50",
                   name, value, device);
}

lw_status lw_npu_check_softmax(const char *device, const lw_problem *problem,
                               const lw_softmax_args *args) {
    LW_TRY(check_operands(device, problem, X_AND_OUT));
    return problem->arithmetic == LW_F64 ? refuse_extreme(device, "scale", args->scale) : LW_OK;
}

lw_status lw_npu_check_norm(const char *device, const lw_problem *problem, const lw_norm_args *args,
                            lw_roles more) {
    LW_TRY(check_operands(device, problem,
                          X_AND_OUT | 1 << LW_ROLE_WEIGHT | 1 << LW_ROLE_BIAS | more));
    if (problem->arithmetic != LW_F64)
        return LW_OK;
    const double offset = fabs(args->weight_offset);
    return offset && fabs(log2(offset)) >= 50
               ? refuse_extreme(device, "weight_offset", args->weight_offset)
               : refuse_extreme(device, "eps", args->eps);
}

lw_status lw_npu_check_mean_var(const char *device, const lw_problem *problem) {
    return check_operands(device, problem,
                          1 << LW_ROLE_X | 1 << LW_ROLE_MEAN | 1 << LW_ROLE_VARIANCE);
}

lw_status lw_npu_check_rope(const char *device, const lw_problem *problem) {
    return check_operands(device, problem, X_AND_OUT | 1 << LW_ROLE_COS | 1 << LW_ROLE_SIN);
}
