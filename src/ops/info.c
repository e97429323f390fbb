#include "ops/call.h"

lw_status lw_get_info(lw_info *info) {
    if (!info)
        return LW_FAIL(LW_ERROR_VALUE, "info: is NULL; expected an lw_info");
    LW_TRY(lw_check_struct_size("info", info->size, sizeof *info));
    lw_info full = {.size = info->size, .version = LW_VERSION};
    LW_TRY(lw_cpu_describe(&full));
    memcpy(info, &full, full.size);
    return LW_OK;
}
