/* The extension module lanewise._core. call.h shows how its functions work. */
#include "device_array.h"
#include "object_lock.h"
#include "operators.h"
#include "rotation.h"
#include "torch_route.h"
#include "welford.h"

static bool populate(PyObject *module) {
    PyMethodDef *families[] = {softmax_functions, mean_var_functions, norm_functions,
                               rope_functions,    runtime_functions,  torch_functions};
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (PyModule_AddFunctions(module, families[i]) < 0)
            return false;
    return welford_add_type(module) && rotation_add_type(module) && device_array_add_type(module) &&
           PyModule_AddStringConstant(module, "__version__", LW_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    /* The state is global, as NumPy's is: there is one instance in a process. */
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "lanewise._core", .m_size = -1};
    if (!arguments_init() || !numpy_kind_init() || !object_lock_init())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && !populate(module))
        Py_CLEAR(module);
    return module;
}
