/* Run with a LANEWISE_ISA that does not exist: no other ISA may stand in for it in silence. */
#include "harness.h"

int main(void) {
    lw_info info = LW_INFO_INIT;
    CHECK(lw_get_info(&info) == LW_ERROR_UNSUPPORTED && blames("LANEWISE_ISA"));

    float x[2] = {1, 2};
    lw_tensor row = F32(x, 2);
    CHECK(lw_softmax(NULL, &row, LAST, NULL, &row) == LW_ERROR_UNSUPPORTED);
    CHECK(lw_layer_norm(NULL, &row, LAST, NULL, &row) == LW_ERROR_UNSUPPORTED);
    CHECK(x[0] == 1 && x[1] == 2);
    return finish();
}
