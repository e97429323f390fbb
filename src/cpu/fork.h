/* OpenMP in a forked child. GNU OpenMP keeps a pool for each thread that has started a team. The
 * thread that forked inherits its pool without the workers, and would wait for them for ever. The
 * parent's pool may be the host program's, so it is left alone, and the child avoids its copy. */
#ifndef LW_CPU_FORK_H
#define LW_CPU_FORK_H

#include <stdbool.h>

/* Whether this is the main thread of a process that has forked and not called exec since. */
bool lw_is_forked_thread(void);

/* For that thread: starts run(argument) on a proxy thread, which has a pool of its own. Returns
 * false if there can be no such thread. Otherwise lw_wait_for_proxy must follow. */
bool lw_start_on_proxy(void (*run)(void *), void *argument);
void lw_wait_for_proxy(void);

#endif
