/* What this machine has: threads and caches. */
#ifndef LW_CPU_HOST_H
#define LW_CPU_HOST_H

#include "lanewise.h"

int32_t lw_default_threads(void);

/* The default pool. `team` points at the most threads to use, which like the count is 2 or more. */
lw_parallel_for lw_default_parallel_for;

/* Where the operands of a call that touches this many bytes can be expected to be. */
typedef enum lw_reach { LW_IN_OWN_CACHE, LW_IN_SHARED_CACHE, LW_IN_MEMORY } lw_reach;

lw_reach lw_reach_of(int64_t bytes, int32_t workers);

#endif
