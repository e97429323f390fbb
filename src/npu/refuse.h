/* What no NPU takes, refused by name. `device` is the back end's, for the message. */
#ifndef LW_NPU_REFUSE_H
#define LW_NPU_REFUSE_H

#include "core/backend.h"

/* Each refuses an operand that is f64 or not aligned to its elements, a number that needs f64
 * arithmetic, and an operand that no kernel has. A norm may take `more` than a weight and a bias.
 */
lw_status lw_npu_check_softmax(const char *device, const lw_problem *problem,
                               const lw_softmax_args *args);
lw_status lw_npu_check_norm(const char *device, const lw_problem *problem, const lw_norm_args *args,
                            lw_roles more);
lw_status lw_npu_check_mean_var(const char *device, const lw_problem *problem);
lw_status lw_npu_check_rope(const char *device, const lw_problem *problem);

/* Refuses an operand whose bytes are not all `in_memory`, such as one at a host's address. */
lw_status lw_npu_check_addresses(const char *device, const lw_problem *problem,
                                 const lw_rope_args *rope, bool (*in_memory)(uint64_t, uint64_t));

#endif
