#include "mindspore/threads.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/integers.h"
#include "core/view.h"
#include "lanewise_mindspore.h"

#include <pthread.h>

/* A thread takes about 20 us to start, and this many elements several times as long. */
enum { ELEMENTS_PER_THREAD = 1 << 19 };

static _Atomic int32_t thread_limit;

void lw_mindspore_set_num_threads(int32_t threads) { thread_limit = threads; }

typedef struct share {
    void (*task)(void *argument, int32_t i);
    void *argument;
    int32_t first, end;
} share;

/* Hands half of its tasks to a new thread, so that threads start side by side. */
static void *run_share(void *argument) { // NOLINT(misc-no-recursion): log2(tasks) deep
    const share *all = argument;
    if (all->end - all->first == 1) {
        all->task(all->argument, all->first);
        return NULL;
    }
    share ours = *all, theirs = *all;
    ours.end = theirs.first = all->first + (all->end - all->first) / 2;
    pthread_t thread;
    const bool is_shared = pthread_create(&thread, NULL, run_share, &theirs) == 0;
    run_share(&ours);
    if (is_shared)
        pthread_join(thread, NULL);
    else
        run_share(&theirs);
    return NULL;
}

static void on_brief_threads(void *pool, int32_t count, void (*task)(void *, int32_t),
                             void *argument) {
    (void)pool;
    if (count > 0)
        run_share(&(share){task, argument, 0, count});
}

lw_status lw_use_brief_threads(lw_context *context, const lw_tensor *x) {
    lw_view view;
    lw_info info = LW_INFO_INIT;
    LW_TRY(lw_view_init(&view, "x", x, LW_FLOATS));
    LW_TRY(lw_get_info(&info));
    const int32_t limit = thread_limit;
    context->threads =
        (int32_t)lw_clamp(view.elements / ELEMENTS_PER_THREAD, 1, limit > 0 ? limit : info.threads);
    context->parallel_for = on_brief_threads;
    return LW_OK;
}
