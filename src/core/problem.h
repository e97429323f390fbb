/* The one shape that every call folds into: kept dimensions by reduced dimensions, over any number
 * of operands. */
#ifndef LW_CORE_PROBLEM_H
#define LW_CORE_PROBLEM_H

#include "lanewise.h"

/* What an operand is to its operator. */
typedef enum lw_role {
    LW_ROLE_X,
    LW_ROLE_OUT,
    LW_ROLE_WEIGHT,
    LW_ROLE_BIAS,
    LW_ROLE_RESIDUAL,
    LW_ROLE_SUM,
    LW_ROLE_MASK,
    LW_ROLE_GRAD, /* backward: that of the forward call's output. OUT is then x's gradient. */
    LW_ROLE_SINK,
    LW_ROLE_QUERY, /* has no data: an element's offset is its row's query */
    LW_ROLE_MEAN,
    LW_ROLE_VARIANCE,
    LW_ROLE_MOMENTS, /* the first of a Welford state's planes */
    LW_ROLE_MOMENTS_OUT,
    LW_ROLE_COS,
    LW_ROLE_SIN,
    LW_ROLE_POSITIONS,
    LW_ROLE_FREQUENCIES,
    /* Gradients to write, each the sum over the dimensions where its stride is 0: */
    LW_ROLE_WEIGHT_GRAD,
    LW_ROLE_BIAS_GRAD,
    LW_ROLE_MASK_GRAD,
    LW_ROLE_SINK_GRAD,
    LW_ROLES
} lw_role;

typedef uint32_t lw_roles; /* a set */

enum {
    LW_SUMMED_ROLES = 1 << LW_ROLE_WEIGHT_GRAD | 1 << LW_ROLE_BIAS_GRAD | 1 << LW_ROLE_MASK_GRAD |
                      1 << LW_ROLE_SINK_GRAD
};

static inline bool lw_roles_have(lw_roles roles, lw_role role) { return roles >> role & 1; }
static inline lw_role lw_first_role(lw_roles roles) { return (lw_role)__builtin_ctz(roles); }

/* `role` goes through a set. */
#define LW_EACH_ROLE(role, roles)                                                                  \
    for (lw_roles left_##role = (roles), role;                                                     \
         left_##role && ((role) = lw_first_role(left_##role), 1); left_##role &= left_##role - 1)

/* Either side may need one more dimension, of size 1, so as not to be without any. */
enum { LW_MAX_FOLDED = 8, LW_DIMS = LW_MAX_FOLDED + 2 };

typedef struct lw_operand {
    char *data;
    lw_dtype dtype;
    int64_t stride[LW_DIMS]; /* in bytes; 0 broadcasts */
} lw_operand;

typedef struct lw_problem {
    /* Dimensions [0, kept) tell rows apart, and [kept, rank) run along a row. Each side has at
     * least one, and is in the order of x's memory, outermost first. */
    int kept, rank;
    int64_t size[LW_DIMS];
    int64_t rows, length;
    int32_t device;      /* its index */
    lw_dtype arithmetic; /* LW_F32 or LW_F64 */
    lw_roles roles;      /* the operands that are there */
    lw_operand operand[LW_ROLES];
} lw_problem;

static inline bool lw_has(const lw_problem *problem, lw_role role) {
    return lw_roles_have(problem->roles, role);
}

/* GroupNorm splits one axis in two. */
enum { LW_UNFOLDED_DIMS = LW_MAX_RANK + 1 };

/* A call in the caller's dimensions. */
typedef struct lw_unfolded {
    int rank;
    uint64_t reduced; /* a set of dimensions */
    int64_t size[LW_UNFOLDED_DIMS];
    int64_t *stride[LW_ROLES]; /* for each role that is there, a stride for each dimension */
} lw_unfolded;

/* Fills in the dimensions and strides of a problem whose roles are set: drops dimensions of size 1,
 * sorts the others, and merges those that every operand steps through evenly. */
lw_status lw_fold(const lw_unfolded *call, lw_problem *problem);

/* Folds some operands of a problem again, so that each row is the terms of one element of `target`:
 * it runs along the dimensions where that broadcasts. `roles` has X and the target. */
void lw_fold_for_sum(const lw_problem *problem, lw_roles roles, lw_role target, lw_problem *summed);

/* The offset in bytes of a row's first element, counting rows with the last kept dimension
 * fastest. */
int64_t lw_row_offset(const lw_problem *problem, lw_role role, int64_t row);

#endif
