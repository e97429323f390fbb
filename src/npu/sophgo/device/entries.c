/* What the host can launch. The runtime makes no promise about an argument's alignment. */
#include "lanewise.h"
#include "lanewise_sophgo.h"
#include "npu/sophgo/device/kernels.h"

#include <string.h>
#include <tpu_kernel.h>

static int done(void) {
    tpu_poll();
    return 0;
}

static void begin(void *args, const void *given, size_t bytes) {
    memcpy(args, given, bytes);
    tpu_initialize();
}

LW_API int lw_sophgo_softmax(const void *given) {
    lw_sophgo_softmax_args args;
    begin(&args, given, sizeof args);
    run_softmax(&args);
    return done();
}

LW_API int lw_sophgo_norm(const void *given) {
    lw_sophgo_norm_args args;
    begin(&args, given, sizeof args);
    run_norm(&args);
    return done();
}

LW_API int lw_sophgo_rope(const void *given) {
    lw_sophgo_rope_args args;
    begin(&args, given, sizeof args);
    run_rope(&args);
    return done();
}

LW_API int lw_sophgo_copy(const void *given) {
    lw_npu_copy copy;
    begin(&copy, given, sizeof copy);
    run_copy(&copy);
    return done();
}

/* ---- Channel softmax, planned on the device -------------------------------------------------- */

static lw_npu_layout channel_layout(const lw_sophgo_channel_softmax_args *call) {
    const int64_t pixels = (int64_t)call->H * call->W;
    lw_npu_layout layout = pixels > 1 ? (lw_npu_layout){.rank = LW_AXES,
                                                        .reduced = LW_LINES,
                                                        .size = {call->N, call->C, pixels}}
                                      : (lw_npu_layout){.rank = LW_AXES,
                                                        .reduced = LW_ELEMENTS,
                                                        .size = {1, call->N, call->C}};
    lw_npu_operand x = {.address = call->input_addr, .dtype = LW_F32, .item = sizeof(float)};
    for (int64_t axis = LW_ELEMENTS, stride = x.item; axis >= LW_PLANES;
         stride *= layout.size[axis--])
        x.stride[axis] = layout.size[axis] > 1 ? stride : 0;
    layout.operand[LW_NPU_X] = layout.operand[LW_NPU_OUT] = x;
    layout.operand[LW_NPU_OUT].address = call->output_addr;
    return layout;
}

LW_API int lw_sophgo_channel_softmax(const void *given) {
    lw_sophgo_channel_softmax_args call;
    begin(&call, given, sizeof call);
    const int64_t bytes = lw_sophgo_check_channel_softmax(&call);
    if (bytes < 0) {
        TPUKERNEL_LOG(
            "%s: a size is negative, or a tensor is misaligned, overlaps or is not in memory\n",
            __func__);
        return -1;
    }
    if (bytes == 0)
        return 0;
    lw_sophgo_softmax_args args = {.plan.layout = channel_layout(&call), .scale = {1, 1}};
    if (!lw_sophgo_plan_softmax(NPU_NUM == lw_bm1684x.lanes ? &lw_bm1684x : &lw_bm1688, &args))
        return -1;
    run_softmax(&args);
    return done();
}

/* For programs that launch it by name. */
TPUKERNEL_FUNC_REGISTER(lw_sophgo_channel_softmax)
