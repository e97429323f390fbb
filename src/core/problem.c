#include "core/problem.h"

#include "core/error.h"
#include "core/integers.h"

/* Where x is broadcast it has no order to follow, so those dimensions go outermost. */
static uint64_t distance(const lw_unfolded *call, int d) {
    return (uint64_t)lw_abs(call->stride[LW_ROLE_X][d]) - 1;
}

static bool continues(const lw_unfolded *call, int d, const lw_problem *problem) {
    LW_EACH_ROLE(role, problem->roles) {
        if (problem->operand[role].stride[problem->rank - 1] !=
            call->stride[role][d] * call->size[d])
            return false;
    }
    return true;
}

static void add_lone_dimension(lw_problem *problem, int64_t size) {
    LW_EACH_ROLE(role, problem->roles) { problem->operand[role].stride[problem->rank] = 0; }
    problem->size[problem->rank++] = size;
}

/* Appends the dimensions in the set `side`. Returns how many elements they span, or -1 if more than
 * `*room` of them remain. */
static inline int64_t fold_side(const lw_unfolded *call, uint64_t side, lw_problem *problem,
                                int *room) {
    int order[LW_UNFOLDED_DIMS], count = 0;
    int64_t elements = 1;
    for (; side; side &= side - 1) {
        const int d = __builtin_ctzll(side);
        if (call->size[d] == 1)
            continue;
        elements *= call->size[d];
        int at = count++;
        for (; at > 0 && distance(call, order[at - 1]) < distance(call, d); at--)
            order[at] = order[at - 1];
        order[at] = d;
    }
    if (count == 0 || elements == 0) {
        add_lone_dimension(problem, elements);
        return elements;
    }
    for (int i = 0; i < count; i++) {
        const int d = order[i];
        if (i == 0 || !continues(call, d, problem)) {
            if (--*room < 0)
                return -1;
            problem->size[problem->rank++] = 1;
        }
        const int last = problem->rank - 1;
        problem->size[last] *= call->size[d];
        LW_EACH_ROLE(role, problem->roles) {
            problem->operand[role].stride[last] = call->stride[role][d];
        }
    }
    return elements;
}

lw_status lw_fold(const lw_unfolded *call, lw_problem *problem) {
    const uint64_t all = (UINT64_C(1) << call->rank) - 1;
    int room = LW_MAX_FOLDED;
    problem->rank = 0;
    problem->rows = fold_side(call, all & ~call->reduced, problem, &room);
    problem->kept = problem->rank;
    problem->length = fold_side(call, call->reduced, problem, &room);
    if (room < 0)
        return LW_FAIL(LW_ERROR_UNSUPPORTED,
                       "x: more than %d dimensions of shape %s remain after merging those that "
                       "every operand steps through evenly; make the reduced axes neighbours in "
                       "dense operands",
                       LW_MAX_FOLDED, lw_format_shape(call->rank, call->size).text);
    return LW_OK;
}

void lw_fold_for_sum(const lw_problem *problem, lw_roles roles, lw_role target,
                     lw_problem *summed) {
    lw_unfolded dims;
    dims.rank = problem->rank;
    dims.reduced = 0;
    for (int d = 0; d < problem->rank; d++) {
        dims.size[d] = problem->size[d];
        dims.reduced |= (uint64_t)(problem->operand[target].stride[d] == 0) << d;
    }
    for (int role = 0; role < LW_ROLES; role++) /* lw_fold only reads them */
        dims.stride[role] = (int64_t *)problem->operand[role].stride;
    LW_EACH_ROLE(role, roles) { summed->operand[role] = problem->operand[role]; }
    summed->roles = roles;
    summed->device = problem->device;
    summed->arithmetic = problem->arithmetic;
    (void)lw_fold(&dims, summed); /* it has no more dimensions than before */
}

int64_t lw_row_offset(const lw_problem *problem, lw_role role, int64_t row) {
    const int64_t *stride = problem->operand[role].stride;
    int64_t offset = 0;
    for (int d = problem->kept - 1; d > 0; d--) {
        offset += row % problem->size[d] * stride[d];
        row /= problem->size[d];
    }
    return offset + row * stride[0];
}
