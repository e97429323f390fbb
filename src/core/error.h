/* Failures: a status for the program and a message for its author. */
#ifndef LW_CORE_ERROR_H
#define LW_CORE_ERROR_H

#include "lanewise.h"

/* Returns a step's status from the calling function if the step failed. */
#define LW_TRY(step)                                                                               \
    do {                                                                                           \
        const lw_status tried = (step);                                                            \
        if (tried != LW_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

__attribute__((cold, format(printf, 1, 2))) void lw_set_error(const char *format, ...);

/* Sets this thread's message and evaluates to `status`, in plain sight of the compiler. */
#define LW_FAIL(status, ...) (lw_set_error(__VA_ARGS__), (status))

typedef struct lw_shape_text {
    char text[160];
} lw_shape_text;

/* "[2, 3]", for messages. */
lw_shape_text lw_format_shape(int rank, const int64_t *shape);

#endif
