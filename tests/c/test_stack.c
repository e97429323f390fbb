/* Every call fits a thread with a 32 KiB stack, the least that Python allows, beside its caller. */
#include "calls.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { MAX_STACK_USE = 26 << 10, STACK_SIZE = 1 << 20, FILL = 0xa5 };

static float *x, *out;
static unsigned char *stack;

static void make_every_call(int32_t threads) {
    lw_context context = LW_CONTEXT_INIT;
    context.threads = threads;
    for (int which = 0; which < CALL_COUNT; which++)
        CHECK_OK(make_call(which, &context, x, out));
}

static void *measure_stack_use(void *use) {
    make_every_call(1);
    make_every_call(2);

    /* Only clears the weight's gradient. */
    const lw_gradients of_empty_x = {sizeof of_empty_x, .out = &F32(x, 0, 4), .x = &F32(out, 0, 4),
                                     .weight = &F32(out, 4)};
    CHECK_OK(lw_rms_norm_backward(NULL, &F32(x, 0, 4), LAST, NULL, &of_empty_x));
    /* The kernels for mixed types, which have the largest frames. */
    const lw_gradients mixed = {sizeof mixed, .out = &TENSOR(x, LW_BF16, 4, 64),
                                .x = &F32(out, 4, 64), .bias = &F32(out + 256, 4, 1)};
    CHECK_OK(lw_layer_norm_backward(NULL, &F32(x, 4, 64), LAST, NULL, &mixed));
    /* Formats a message with numbers. */
    CHECK(lw_softmax(NULL, &F32(x, 4), LAST, NULL, &F32(out, 5)) == LW_ERROR_SHAPE);

    const unsigned char *deepest = stack;
    while (*deepest == FILL)
        deepest++;
    *(uintptr_t *)use = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)deepest;
    return NULL;
}

int main(void) {
#ifdef LW_COMPACT
    skip("sanitizers enlarge every frame");
#endif
    require_isa();
    x = random_floats(CALL_SIZE);
    out = guarded(OUT_BYTES);
    stack = memset(guarded(STACK_SIZE), FILL, STACK_SIZE);
    pthread_attr_t attributes;
    pthread_t thread = {0};
    uintptr_t use = 0;
    if (CHECK(pthread_attr_init(&attributes) == 0 &&
              pthread_attr_setstack(&attributes, stack, STACK_SIZE) == 0 &&
              pthread_create(&thread, &attributes, measure_stack_use, &use) == 0))
        pthread_join(thread, NULL);
    printf("%zu bytes of stack\n", (size_t)use);
    CHECK(use > 0 && use <= MAX_STACK_USE);
    return finish();
}
