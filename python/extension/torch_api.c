#include "torch_api.h"

#include "objects.h"

#include <dlfcn.h>

PyTypeObject *torch_tensor_type(void) {
    static PyObject *module_name, *type;
    if (type)
        return (PyTypeObject *)type;
    if (!module_name)
        module_name = PyUnicode_InternFromString("torch");
    PyObject *module = module_name ? PyDict_GetItem(PyImport_GetModuleDict(), module_name) : NULL;
    if (module)
        type = PyObject_GetAttrString(module, "Tensor");
    /* Another thread may be half-way through the import, or the module may be a mock. */
    if (type && !PyType_Check(type))
        Py_CLEAR(type);
    if (!type)
        PyErr_Clear();
    return (PyTypeObject *)type;
}

/* ---- Asking through Python ------------------------------------------------------------------- */

static struct {
    PyObject *holds_its_values, *is_writable, *needs_gradient, *is_tracing, *has_function_mode,
        *empty;
    PyObject *forward_ad, *dual_level, *profiler, *is_profiling; /* two dicts, and a key of each */
} python;

static int holds_its_values(PyObject *tensor) {
    return take_truth(PyObject_CallFunctionObjArgs(python.holds_its_values, tensor, NULL));
}

static int is_writable(PyObject *tensor) {
    return take_truth(PyObject_CallFunctionObjArgs(python.is_writable, tensor, NULL));
}

static int needs_gradient(PyObject *tensor) {
    return take_truth(PyObject_CallFunctionObjArgs(python.needs_gradient, tensor, NULL));
}

static int is_tracing(void) { return take_truth(PyObject_CallNoArgs(python.is_tracing)); }

static int has_function_mode(void) {
    return take_truth(PyObject_CallNoArgs(python.has_function_mode));
}

bool torch_has_tangents(void) {
    PyObject *level = PyDict_GetItemWithError(python.forward_ad, python.dual_level);
    return !level || PyLong_AsLong(level) >= 0;
}

bool torch_is_profiling(void) {
    return PyDict_GetItemWithError(python.profiler, python.is_profiling) == Py_True;
}

PyObject *torch_empty(lw_tensor *tensor) {
    PyObject *object =
        PyObject_CallFunction(python.empty, "NNOi", tuple_of_integers(tensor->shape, tensor->rank),
                              tuple_of_integers(tensor->strides, tensor->rank),
                              PyTuple_GetItem(torch.float_types, tensor->dtype),
                              tensor->device.kind == LW_CUDA ? tensor->device.index : -1);
    dl_tensor view;
    if (!object || torch.exchange->view(object, &view) != 0) {
        Py_XDECREF(object);
        return NULL;
    }
    tensor->data = view.data;
    return object;
}

torch_api torch = {
    .holds_its_values = holds_its_values,
    .is_writable = is_writable,
    .needs_gradient = needs_gradient,
    .is_tracing = is_tracing,
    .has_function_mode = has_function_mode,
    .empty_strided = torch_empty,
};

/* ---- Loading --------------------------------------------------------------------------------- */

static bool load_objects(PyObject *binding) {
    const struct {
        PyObject **object;
        const char *name;
    } wanted[] = {
        {&torch.Parameter, "Parameter"},
        {&torch.float_types, "FLOAT_TYPES"},
        {&torch.usable, "usable"},
        {&torch.as_tensor, "as_tensor"},
        {&torch.increment_version, "increment_version"},
        {&torch.nodes, "NODES"},
        {&torch.dispatch, "dispatch"},
        {&torch.trace_call, "trace_call"},
        {&torch.upload, "upload"},
        {&python.holds_its_values, "holds_its_values"},
        {&python.is_writable, "is_writable"},
        {&python.needs_gradient, "needs_gradient"},
        {&python.is_tracing, "is_tracing"},
        {&python.has_function_mode, "has_function_mode"},
        {&python.empty, "empty"},
        {&python.forward_ad, "FORWARD_AD"},
        {&python.dual_level, "DUAL_LEVEL"},
        {&python.profiler, "PROFILER"},
        {&python.is_profiling, "IS_PROFILING"},
    };
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        *wanted[i].object = PyObject_GetAttrString(binding, wanted[i].name);
        if (!*wanted[i].object)
            return false;
    }
    return true;
}

static bool load_thread_pool(void) {
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        torch.parallel_for = dlsym(library, "torch_parallel_for");
        torch.get_num_threads = dlsym(library, "torch_get_num_threads");
    }
    if (torch.parallel_for && torch.get_num_threads)
        return true;
    PyErr_SetString(PyExc_ImportError, "this PyTorch has no libtorch_cpu.so with a thread pool");
    return false;
}

static bool load_exchange(PyObject *binding) {
    PyObject *capsule = PyObject_GetAttrString(binding, "EXCHANGE");
    const dl_exchange *table =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    while (table && table->major_version != 1)
        table = table->older_table;
    if (!table && !PyErr_Occurred())
        PyErr_SetString(PyExc_ImportError, "this PyTorch does not offer version 1 of DLPack");
    torch.exchange = table;
    return table != NULL;
}

bool torch_api_load(void) {
    if (torch.exchange)
        return true;
    PyObject *binding = PyImport_ImportModule("lanewise.torch._binding");
    bool loaded = binding && load_objects(binding) && load_thread_pool() && load_exchange(binding);
    if (loaded)
        torch_take_shortcuts(binding);
    Py_XDECREF(binding);
    return loaded;
}
