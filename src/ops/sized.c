#include "ops/sized.h"

#include <assert.h>
#include <string.h>

/* A field appended into tail padding would leave the size unchanged, and would be read from an
 * older caller's uninitialised bytes. So each struct spells its tail padding out as `reserved`.
 * A new field that is no operand also needs an lw_option, or back ends would ignore it. */
#define ENDS_WITH(type, field) (offsetof(type, field) + sizeof((type){0}.field) == sizeof(type))
/* NOLINTBEGIN(bugprone-sizeof-expression): the size of a pointer field is intended */
static_assert(ENDS_WITH(lw_context, allocator), "tail padding");
static_assert(ENDS_WITH(lw_info, reserved), "tail padding");
static_assert(ENDS_WITH(lw_softmax_options, masked_rows), "tail padding");
static_assert(ENDS_WITH(lw_norm_options, stats_out), "tail padding");
static_assert(ENDS_WITH(lw_rotation_options, block_count), "tail padding");
static_assert(ENDS_WITH(lw_rope_options, matrix), "tail padding");
static_assert(ENDS_WITH(lw_rope_tables_options, reserved), "tail padding");
static_assert(ENDS_WITH(lw_gradients, sink), "tail padding");
/* NOLINTEND(bugprone-sizeof-expression) */

lw_status lw_check_struct_size(const char *name, size_t size, size_t full_size) {
    /* Every sizeof is a multiple of the struct's alignment, and so never splits a field. */
    if (size == 0 || size % sizeof(size_t))
        return LW_FAIL(LW_ERROR_VALUE,
                       "%s: size is %zu; expected the struct's sizeof (%zu), as its *_INIT sets it",
                       name, size, full_size);
    if (size > full_size)
        return LW_FAIL(LW_ERROR_VALUE,
                       "%s: size is %zu, but Lanewise " LW_VERSION " knows only %zu bytes; the "
                       "struct is from a newer lanewise.h, or was not set from its *_INIT",
                       name, size, full_size);
    return LW_OK;
}

lw_status lw_extend_struct(const char *name, const void *given, const void *defaults,
                           size_t full_size, void *buffer) {
    const size_t size = *(const size_t *)given;
    LW_TRY(lw_check_struct_size(name, size, full_size));
    memcpy(buffer, given, size);
    memcpy((char *)buffer + size, (const char *)defaults + size, full_size - size);
    *(size_t *)buffer = full_size;
    return LW_OK;
}
