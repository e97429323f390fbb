#include "ops/gradients.h"

lw_status lw_complete_gradients(const lw_gradients **gradients, lw_gradients *buffer) {
    static const lw_gradients defaults = LW_GRADIENTS_INIT;
    if (!*gradients)
        return LW_FAIL(LW_ERROR_VALUE, "gradients: is NULL; expected an lw_gradients");
    return LW_COMPLETE_STRUCT("gradients", *gradients, &defaults, buffer);
}

static lw_status bind_if_asked(lw_call *call, lw_role role, const char *name,
                               const lw_tensor *gradient, lw_fit fit) {
    return gradient ? lw_call_output(call, role, name, gradient, fit) : LW_OK;
}

lw_status lw_bind_gradients(lw_call *call, const lw_gradients *gradients, lw_fit out,
                            lw_fit affine) {
    call->replaceable = 0; /* a sum may read the inputs again */
    LW_TRY(lw_call_bind(call, LW_ROLE_GRAD, "out_gradient", gradients->out, LW_FLOATS, out));
    LW_TRY(lw_call_input(call, LW_ROLE_RESIDUAL, "sum_gradient", gradients->sum, LW_FLOATS,
                         LW_FIT_WHOLE));
    LW_TRY(lw_call_output(call, LW_ROLE_OUT, "x_gradient", gradients->x, LW_FIT_WHOLE));
    LW_TRY(bind_if_asked(call, LW_ROLE_WEIGHT_GRAD, "weight_gradient", gradients->weight, affine));
    LW_TRY(bind_if_asked(call, LW_ROLE_BIAS_GRAD, "bias_gradient", gradients->bias, affine));
    LW_TRY(
        bind_if_asked(call, LW_ROLE_MASK_GRAD, "mask_gradient", gradients->mask, LW_FIT_BROADCAST));
    return bind_if_asked(call, LW_ROLE_SINK_GRAD, "sink_gradient", gradients->sink, LW_FIT_PER_ROW);
}

lw_status lw_clear_gradients(lw_call *call) {
    struct named_tensor {
        const char *name;
        const lw_tensor *tensor;
    } gradients[LW_MAX_OPERANDS] = {{NULL, NULL}};
    int count = 0;
    LW_EACH_ROLE(role, call->outputs & LW_SUMMED_ROLES) {
        const lw_view *view = call->view[role];
        if (view->elements)
            gradients[count++] = (struct named_tensor){view->name, view->tensor};
    }
    for (int i = 0; i < count; i++) {
        LW_TRY(
            lw_call_open(call, call->context, gradients[i].name, gradients[i].tensor, LW_FLOATS));
        LW_TRY(lw_call_close(call));
        LW_TRY(call->backend->clear(call->context, &call->problem));
    }
    return LW_OK;
}
