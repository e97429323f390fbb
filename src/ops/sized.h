/* The one rule for public structs that begin with their size: a struct from an older header gets
 * the defaults of the fields that it lacks, and one from a newer header is rejected. */
#ifndef LW_OPS_SIZED_H
#define LW_OPS_SIZED_H

#include "core/error.h"

/* Rejects a `size` that no header up to this one, where the struct has `full_size`, can give. */
lw_status lw_check_struct_size(const char *name, size_t size, size_t full_size);

/* Writes `defaults`, overlaid with the fields that `given` has, to `buffer`. */
lw_status lw_extend_struct(const char *name, const void *given, const void *defaults,
                           size_t full_size, void *buffer);

/* Returns a struct with every field: `defaults` for NULL, `given` itself if it has the full size,
 * and otherwise `buffer`. Returns NULL and sets the message if the size is invalid. */
static inline const void *lw_complete_struct(const char *name, const void *given,
                                             const void *defaults, size_t full_size, void *buffer) {
    if (!given)
        return defaults;
    if (__builtin_expect(*(const size_t *)given == full_size, 1))
        return given;
    return lw_extend_struct(name, given, defaults, full_size, buffer) == LW_OK ? buffer : NULL;
}

/* Replaces `pointer` by lw_complete_struct's result, and evaluates to a status. */
#define LW_COMPLETE_STRUCT(name, pointer, defaults, buffer)                                        \
    (((pointer) = lw_complete_struct(name, pointer, defaults, sizeof *(pointer), buffer))          \
         ? LW_OK                                                                                   \
         : LW_ERROR_VALUE)

#endif
