#include "cpu/cpu.h"

#include "cpu/host.h"
#include "cpu/move.h"

#include <stdlib.h>
#include <string.h>

static lw_status probe(int32_t index) {
    (void)index;
    const lw_isa *isa;
    return lw_choose_isa(&isa);
}

static lw_status allocate(const lw_context *context, int32_t index, size_t bytes, void **data) {
    (void)context, (void)index;
    if (posix_memalign(data, LW_CACHE_LINE, bytes))
        return LW_FAIL(LW_ERROR_MEMORY, "bytes: %zu could not be allocated", bytes);
    return LW_OK;
}

static lw_status release(const lw_context *context, int32_t index, void *data) {
    (void)context, (void)index;
    free(data);
    return LW_OK;
}

static lw_status copy(const lw_context *context, int32_t index, void *to, const void *from,
                      size_t bytes) {
    (void)context, (void)index;
    memmove(to, from, bytes);
    return LW_OK;
}

static lw_status clear(const lw_context *context, const lw_problem *problem) {
    (void)context;
    const lw_isa *isa;
    LW_TRY(lw_choose_isa(&isa));
    const lw_operand *x = &problem->operand[LW_ROLE_X];
    double zero = 0;
    lw_place to = {x->data, x->dtype, {0}};
    memcpy(to.stride, x->stride, (size_t)problem->rank * sizeof *to.stride);
    lw_move(isa, problem->rank, problem->size, &(lw_place){(char *)&zero, x->dtype, {0}}, &to,
            false);
    return LW_OK;
}

const lw_backend lw_cpu_backend = {.probe = probe,
                                   .allocate = allocate,
                                   .release = release,
                                   .write = copy,
                                   .read = copy,
                                   .softmax = lw_cpu_softmax,
                                   .norm = lw_cpu_norm,
                                   .mean_var = lw_cpu_mean_var,
                                   .welford = lw_cpu_welford,
                                   .rope = lw_cpu_rope,
                                   .rope_tables = lw_cpu_rope_tables,
                                   .softmax_backward = lw_cpu_softmax_backward,
                                   .norm_backward = lw_cpu_norm_backward,
                                   .mean_var_backward = lw_cpu_mean_var_backward,
                                   .rope_backward = lw_cpu_rope_backward,
                                   .clear = clear,
                                   .options = (1 << LW_OPTIONS) - 1};

lw_status lw_cpu_describe(lw_info *info) {
    const lw_isa *isa;
    LW_TRY(lw_choose_isa(&isa));
    info->isa = isa->name;
    info->isas = lw_isa_names();
    info->threads = lw_default_threads();
    return LW_OK;
}
