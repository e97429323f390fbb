/* Finds the back end of a device, and the context to give it. */
#ifndef LW_OPS_DEVICE_H
#define LW_OPS_DEVICE_H

#include "core/backend.h"

/* `name` is that of the argument which is on the device. */
lw_status lw_find_backend(const char *name, lw_device device, const lw_backend **backend);

/* Completes `*context` by the rule of ops/sized.h, and checks it. */
lw_status lw_complete_context(const lw_context **context, lw_context *buffer);

typedef struct lw_device_text {
    char text[32];
} lw_device_text;

/* "cuda:0", for messages. */
lw_device_text lw_format_device(lw_device device);

#endif
