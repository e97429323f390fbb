#include "core/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[640];

const char *lw_last_error(void) { return message; }

void lw_set_error(const char *format, ...) {
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message, sizeof message, format, values);
    va_end(values);
}

lw_shape_text lw_format_shape(int rank, const int64_t *shape) {
    enum { LONGEST_ENTRY = 32 };
    lw_shape_text out = {"["};
    size_t used = 1;
    int d = 0;
    for (; d < rank && used + LONGEST_ENTRY < sizeof out.text; d++)
        used +=
            (size_t)snprintf(out.text + used, LONGEST_ENTRY, "%s%" PRId64, d ? ", " : "", shape[d]);
    (void)snprintf(out.text + used, sizeof out.text - used, "%s]", d < rank ? ", ..." : "");
    return out;
}
