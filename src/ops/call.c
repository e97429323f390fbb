#include "ops/call.h"

#include "core/overlap.h"

#include <inttypes.h>

/* The operands whose being f64 makes the arithmetic f64. RoPE's tables are rounded instead, which
 * their error bound allows for: cosines and sines are well within the range of f32. */
enum {
    SETS_PRECISION = 1 << LW_ROLE_X | 1 << LW_ROLE_OUT | 1 << LW_ROLE_RESIDUAL | 1 << LW_ROLE_SUM |
                     1 << LW_ROLE_MASK | 1 << LW_ROLE_SINK | 1 << LW_ROLE_WEIGHT |
                     1 << LW_ROLE_BIAS | 1 << LW_ROLE_GRAD | 1 << LW_ROLE_MEAN |
                     1 << LW_ROLE_VARIANCE | LW_SUMMED_ROLES
};

static uint64_t all_dims(const lw_call *call) { return (UINT64_C(1) << call->dims.rank) - 1; }

static inline lw_status check_device(const lw_call *call, const lw_view *view) {
    const lw_view *x = call->view[LW_ROLE_X];
    if (memcmp(&view->tensor->device, &x->tensor->device, sizeof(lw_device)) != 0)
        return LW_FAIL(LW_ERROR_UNSUPPORTED, "%s: is on device %s; expected %s's, %s", view->name,
                       lw_format_device(view->tensor->device).text, x->name,
                       lw_format_device(x->tensor->device).text);
    return LW_OK;
}

lw_status lw_call_admit(lw_call *call, lw_role role, const char *name, const lw_tensor *tensor,
                        unsigned types) {
    LW_TRY(lw_call_add_role(call, role));
    LW_TRY(lw_view_init(call->view[role], name, tensor, types));
    LW_TRY(check_device(call, call->view[role]));
    static char nowhere; /* for an empty tensor, since not even 0 may be added to NULL */
    call->problem.operand[role].data =
        tensor->data || tensor->device.kind != LW_CPU ? tensor->data : &nowhere;
    call->problem.operand[role].dtype = tensor->dtype;
    call->tensors |= 1U << role;
    if (tensor->dtype == LW_F64 && lw_roles_have(SETS_PRECISION, role))
        call->problem.arithmetic = LW_F64;
    return LW_OK;
}

lw_status lw_call_open(lw_call *call, const lw_context *context, const char *name,
                       const lw_tensor *x, unsigned types) {
    call->context = context;
    LW_TRY(lw_complete_context(&call->context, &call->completed));
    call->replaceable = 1 << LW_ROLE_X | 1 << LW_ROLE_RESIDUAL;
    call->problem.arithmetic = LW_F32;
    call->problem.roles = call->tensors = call->outputs = 0;
    call->operand_count = 0;
    LW_TRY(lw_call_admit(call, LW_ROLE_X, name, x, types));
    LW_TRY(lw_find_backend(name, x->device, &call->backend));
    call->problem.device = x->device.index;
    call->dims.rank = x->rank;
    call->dims.reduced = 0;
    for (int d = 0; d < x->rank; d++) {
        call->dims.size[d] = x->shape[d];
        call->dims.stride[LW_ROLE_X][d] = call->view[LW_ROLE_X]->stride[d];
    }
    return LW_OK;
}

lw_status lw_call_reduce(lw_call *call, lw_axes axes) {
    const int rank = call->dims.rank;
    const uint64_t all = all_dims(call);
    if (axes == LW_ALL_AXES || axes == LW_NO_AXIS) {
        call->dims.reduced = axes == LW_ALL_AXES ? all : 0;
        return LW_OK;
    }
    const uint64_t from_front = axes >> 32, from_back = (axes & UINT32_MAX) >> (32 - rank);
    const uint64_t outside = axes & ~(all << 32 | all << (32 - rank));
    call->dims.reduced = from_front | from_back;
    if (axes && !outside && !(from_front & from_back))
        return LW_OK;
    if (axes + LW_MAX_RANK < 2 * (uint64_t)LW_MAX_RANK)
        return LW_FAIL(LW_ERROR_AXIS, "axes: is the plain number %d; expected LW_AXIS(%d)",
                       (int)axes, (int)axes);
    if ((axes & LW_AXIS(LW_MAX_RANK)) == LW_AXIS(LW_MAX_RANK))
        return LW_FAIL(LW_ERROR_AXIS, "axes: an axis is out of range for rank %d", rank);
    if (outside)
        return LW_FAIL(LW_ERROR_AXIS, "axes: axis %d is out of range for rank %d",
                       __builtin_ctzll(outside) - 32, rank);
    return LW_FAIL(LW_ERROR_AXIS, "axes: axis %d is given twice",
                   __builtin_ctzll(from_front & from_back));
}

/* What a fit asks of an operand of some rank. */
typedef struct pattern {
    uint64_t dims;      /* those of x that the operand's stand for, in order */
    uint64_t collapsed; /* those of them where it must have size 1 */
    bool broadcasts;
} pattern;

static inline pattern pattern_of(const lw_call *call, lw_fit fit, int rank) {
    const uint64_t all = all_dims(call), reduced = call->dims.reduced;
    const int missing = call->dims.rank - rank;
    switch (fit) {
    case LW_FIT_WHOLE: return (pattern){all, 0, false};
    case LW_FIT_BROADCAST: return (pattern){missing > 0 ? all >> missing << missing : all, 0, true};
    case LW_FIT_AFFINE: return (pattern){!missing ? all : rank ? reduced : 0, 0, true};
    case LW_FIT_CHANNELS: return (pattern){!missing ? all : rank ? UINT64_C(1) << 1 : 0, 0, true};
    case LW_FIT_PER_ROW: return (pattern){all, reduced, true};
    case LW_FIT_KEPT: return (pattern){all & ~reduced, 0, true};
    default: return (pattern){!missing ? all : all & ~reduced, reduced, false};
    }
}

__attribute__((noinline)) static lw_status misfit(const lw_call *call, lw_role role, int first,
                                                  int end, lw_fit fit) {
    static const char *const advice[] = {
        [LW_FIT_WHOLE] = "",
        [LW_FIT_BROADCAST] = ", or a shape that broadcasts to it",
        [LW_FIT_AFFINE] = ": x's rank or the reduced axes alone, with size 1 to broadcast",
        [LW_FIT_CHANNELS] = ": x's rank or the channels alone, with size 1 to broadcast",
        [LW_FIT_PER_ROW] = ": x's rank, with size 1 to broadcast",
        [LW_FIT_KEPT] = ", with an axis of size 1 wherever it broadcasts",
        [LW_FIT_STATISTIC] = ": one value for each row"};
    const lw_tensor *tensor = call->view[role]->tensor;
    const pattern wanted =
        pattern_of(call, fit, fit == LW_FIT_BROADCAST ? LW_MAX_RANK : end - first);
    int64_t shape[2 * LW_MAX_RANK];
    int rank = 0;
    for (int d = 0; d < first; d++)
        shape[rank++] = tensor->shape[d];
    for (int d = 0; d < call->dims.rank; d++)
        if (wanted.dims >> d & 1)
            shape[rank++] = wanted.collapsed >> d & 1 ? 1 : call->dims.size[d];
    for (int d = end; d < tensor->rank; d++)
        shape[rank++] = tensor->shape[d];
    return LW_FAIL(LW_ERROR_SHAPE, "%s: has shape %s; expected %s%s", call->view[role]->name,
                   lw_format_shape(tensor->rank, tensor->shape).text,
                   lw_format_shape(rank, shape).text, advice[fit]);
}

lw_status lw_call_align(lw_call *call, lw_role role, int first, int end, lw_fit fit) {
    const lw_view *view = call->view[role];
    const int64_t *shape = view->tensor->shape;
    const pattern wanted = pattern_of(call, fit, end - first);
    const int rank = call->dims.rank;
    int own = first;
    for (int d = 0; d < rank; d++) {
        int64_t stride = 0;
        if (wanted.dims >> d & 1) {
            if (own == end || (shape[own] != (wanted.collapsed >> d & 1 ? 1 : call->dims.size[d]) &&
                               !(shape[own] == 1 && wanted.broadcasts)))
                return misfit(call, role, first, end, fit);
            stride = view->stride[own++];
        }
        call->dims.stride[role][d] = stride;
    }
    return own == end ? LW_OK : misfit(call, role, first, end, fit);
}

lw_status lw_call_bind(lw_call *call, lw_role role, const char *name, const lw_tensor *tensor,
                       unsigned types, lw_fit fit) {
    LW_TRY(lw_call_admit(call, role, name, tensor, types));
    return lw_call_align(call, role, 0, tensor->rank, fit);
}

lw_status lw_call_state(lw_call *call, lw_role role, const char *name, const lw_welford *state,
                        lw_state_args *args) {
    if (!state)
        return LW_FAIL(LW_ERROR_VALUE, "%s: is NULL; expected a Welford state", name);
    if (state->count < 0 || state->count > INT64_MAX / 2)
        return LW_FAIL(LW_ERROR_VALUE, "%s: its count is %" PRId64 "; expected 0 to 2^62", name,
                       state->count);
    const lw_tensor *moments = &state->moments;
    LW_TRY(lw_call_admit(call, role, name, moments, 1 << LW_F64));
    if (moments->rank == 0 || moments->shape[0] != LW_MOMENTS)
        return LW_FAIL(LW_ERROR_SHAPE,
                       "%s: its moments have shape %s; expected %d on the first axis", name,
                       lw_format_shape(moments->rank, moments->shape).text, LW_MOMENTS);
    if (role == LW_ROLE_MOMENTS_OUT)
        call->outputs |= 1U << role;
    *args = (lw_state_args){state->count, call->view[role]->stride[0]};
    return lw_call_align(call, role, 1, moments->rank, LW_FIT_STATISTIC);
}

static inline lw_status check_scratch_overlap(const lw_context *context, const lw_view *view) {
    const uintptr_t scratch = (uintptr_t)context->scratch;
    if (scratch && view->elements && scratch < view->high &&
        (view->low < scratch || view->low - scratch < context->scratch_size))
        return LW_FAIL(LW_ERROR_OVERLAP,
                       "context: its scratch overlaps %s; expected memory of its own", view->name);
    return LW_OK;
}

lw_status lw_call_check_extra_input(const lw_call *call, const lw_view *view) {
    LW_TRY(check_device(call, view));
    LW_EACH_ROLE(role, call->outputs) {
        if (lw_views_overlap(call->view[role], view))
            return LW_FAIL(LW_ERROR_OVERLAP, "%s: overlaps %s; expected no shared element",
                           call->view[role]->name, view->name);
    }
    return check_scratch_overlap(call->context, view);
}

lw_status lw_call_close(lw_call *call) {
    LW_EACH_ROLE(role, call->context->scratch ? call->tensors : 0) {
        LW_TRY(check_scratch_overlap(call->context, call->view[role]));
    }
    LW_EACH_ROLE(written, call->outputs) {
        const lw_view *out = call->view[written];
        if (lw_view_overlaps_itself(out))
            return LW_FAIL(LW_ERROR_OVERLAP,
                           "%s: its strides make elements share memory; expected a place for each",
                           out->name);
        LW_EACH_ROLE(other, call->tensors & ~(1U << written)) {
            const lw_view *view = call->view[other];
            const bool replaceable = lw_roles_have(call->replaceable, other);
            if (!(replaceable && lw_views_identical(out, view)) && lw_views_overlap(out, view))
                return LW_FAIL(LW_ERROR_OVERLAP, "%s: overlaps %s; expected %sno shared element",
                               out->name, view->name, replaceable ? "the very same view, or " : "");
        }
    }
    return lw_fold(&call->dims, &call->problem);
}
