/* The tables that a rotation keeps on each GPU, so that only its first call there uploads them. */
#ifndef LW_CUDA_ROTATION_CACHE_H
#define LW_CUDA_ROTATION_CACHE_H

#include "cuda/call.h"

/* A table in host or device memory. */
typedef struct lw_cuda_table {
    void *data;
    int64_t bytes;
    lw_dtype dtype;
} lw_cuda_table;

/* Builds a table in memory from malloc. Its data is NULL if there is no memory. */
typedef lw_cuda_table lw_cuda_table_builder(const lw_rotation *rotation, unsigned variant);

/* Gives the call's GPU's copy of build(rotation, variant). The copy lives as long as the rotation,
 * the work that this call queues, and any graph that captures that work. */
lw_status lw_cuda_get_table(const lw_cuda_call *call, const lw_rotation *rotation,
                            lw_cuda_table_builder *build, unsigned variant, lw_cuda_table *table);

#endif
