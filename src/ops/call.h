/* The checks that all operators share. An operator opens a call on x, binds its other operands to
 * x's dimensions, and closes it, which gives the problem and the back end to run it. */
#ifndef LW_OPS_CALL_H
#define LW_OPS_CALL_H

#include "core/backend.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/view.h"
#include "ops/device.h"
#include "ops/sized.h"

/* The most that any operator has. */
enum { LW_MAX_OPERANDS = 8 };

typedef struct lw_call {
    const lw_context *context; /* never NULL */
    lw_context completed;
    const lw_backend *backend;
    lw_problem problem;
    lw_unfolded dims;
    lw_roles tensors, outputs; /* the roles that have a view, and those of them that are written */
    lw_roles replaceable;      /* the inputs that an output may be */
    lw_view *view[LW_ROLES];
    /* What `view` and the strides of `dims` point at. An entry for every role would take too much
     * of a small thread's stack. */
    int operand_count;
    struct lw_call_operand {
        lw_view view;
        int64_t stride[LW_UNFOLDED_DIMS];
    } operands[LW_MAX_OPERANDS];
} lw_call;

/* How an operand's shape relates to x's. */
typedef enum lw_fit {
    LW_FIT_WHOLE,     /* the same */
    LW_FIT_BROADCAST, /* as in NumPy */
    LW_FIT_AFFINE,    /* x's rank or the reduced axes, broadcasting */
    LW_FIT_CHANNELS,  /* x's rank or axis 1, broadcasting */
    LW_FIT_PER_ROW,   /* x's rank with the reduced axes of size 1, broadcasting */
    LW_FIT_KEPT,      /* the kept axes, broadcasting */
    LW_FIT_STATISTIC, /* the kept axes, with or without the reduced ones at size 1 */
} lw_fit;

/* Opens a call whose dimensions are those of `x`. */
lw_status lw_call_open(lw_call *call, const lw_context *context, const char *name,
                       const lw_tensor *x, unsigned types);

/* Says which axes run along a row. Until then none does. */
lw_status lw_call_reduce(lw_call *call, lw_axes axes);

/* Gives a role its view and strides, which the caller then fills. */
static inline lw_status lw_call_add_role(lw_call *call, lw_role role) {
    if (call->operand_count == LW_MAX_OPERANDS)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "options: give more than %d operands",
                       LW_MAX_OPERANDS);
    struct lw_call_operand *operand = &call->operands[call->operand_count++];
    call->view[role] = &operand->view;
    call->dims.stride[role] = operand->stride;
    call->problem.roles |= 1U << role;
    return LW_OK;
}

/* Checks a tensor by itself and makes it an operand, which lw_call_align must then place. */
lw_status lw_call_admit(lw_call *call, lw_role role, const char *name, const lw_tensor *tensor,
                        unsigned types);

/* Lines up an operand's dimensions [first, end) with x's. */
lw_status lw_call_align(lw_call *call, lw_role role, int first, int end, lw_fit fit);

/* Admits and aligns a tensor. */
lw_status lw_call_bind(lw_call *call, lw_role role, const char *name, const lw_tensor *tensor,
                       unsigned types, lw_fit fit);

/* An input that is NULL is left out. */
static inline lw_status lw_call_input(lw_call *call, lw_role role, const char *name,
                                      const lw_tensor *tensor, unsigned types, lw_fit fit) {
    return tensor ? lw_call_bind(call, role, name, tensor, types, fit) : LW_OK;
}

static inline lw_status lw_call_output(lw_call *call, lw_role role, const char *name,
                                       const lw_tensor *tensor, lw_fit fit) {
    call->outputs |= 1U << role;
    return lw_call_bind(call, role, name, tensor, LW_FLOATS, fit);
}

/* Binds a Welford state, to be written if the role is LW_ROLE_MOMENTS_OUT. */
lw_status lw_call_state(lw_call *call, lw_role role, const char *name, const lw_welford *state,
                        lw_state_args *args);

/* Asks for f64 arithmetic if a number, or its square, would strain f32. */
static inline void lw_call_allow_for(lw_call *call, double number) {
    if (number != 0 && !(fabs(number) > 0x1p-50 && fabs(number) < 0x1p50))
        call->problem.arithmetic = LW_F64;
}

/* Checks the device and overlaps of an input that has no role. The outputs must be bound. */
lw_status lw_call_check_extra_input(const lw_call *call, const lw_view *view);

/* Refuses outputs that overlap, and folds the problem. */
lw_status lw_call_close(lw_call *call);

/* Refuses an operator that the call's back end lacks. */
static inline lw_status lw_call_require(const lw_call *call, bool has, const char *operator_name) {
    const lw_view *x = call->view[LW_ROLE_X];
    return has ? LW_OK
               : LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: is on %s, which has no %s", x->name,
                         lw_device_name(x->tensor->device.kind), operator_name);
}

/* Rejects an option that `has_effect`, unless the call's back end lists it. */
static inline lw_status lw_call_option(const lw_call *call, lw_option option, const char *name,
                                       bool has_effect) {
    if (call->backend->options >> option & 1 || !has_effect)
        return LW_OK;
    return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: is given; the %s device does not take it", name,
                   lw_device_name(call->view[LW_ROLE_X]->tensor->device.kind));
}

/* Whether a closed call has nothing to write. */
static inline bool lw_call_is_empty(const lw_call *call) {
    LW_EACH_ROLE(role, call->outputs) {
        if (call->view[role]->elements)
            return false;
    }
    return true;
}

#endif
