/* What the binding uses of PyTorch. All of it is found at run time, once a tensor has been seen. */
#ifndef LANEWISE_PYTHON_TORCH_API_H
#define LANEWISE_PYTHON_TORCH_API_H

#include <Python.h>

#include <lanewise.h>

/* DLPack 1.x: a borrowed view of a tensor, and the table of functions that gives one. */
enum { DL_CPU = 1, DL_CUDA = 2 };
enum { DL_INT = 0, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

typedef struct dl_type {
    uint8_t code, bits;
    uint16_t lanes;
} dl_type;

typedef struct dl_tensor {
    char *data;
    int32_t device_type, device_index;
    int32_t rank;
    dl_type type;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_exchange {
    uint32_t major_version, minor_version;
    const void *older_table;
    void (*owning_functions[3])(void);
    int (*view)(void *object, dl_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dl_exchange;

typedef void torch_range_function(int64_t begin, int64_t end, void *argument);

typedef struct torch_api {
    const dl_exchange *exchange;
    /* From libtorch's stable C ABI. */
    int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, torch_range_function *run,
                            void *argument);
    int32_t (*get_num_threads)(uint32_t *threads);

    /* What every call asks. Each gives 1, 0, or -1 with an exception. They go through Python,
     * unless torch_shortcuts.c has put quicker ones in their place. */
    int (*holds_its_values)(PyObject *tensor);
    int (*is_writable)(PyObject *tensor);
    int (*needs_gradient)(PyObject *tensor);
    int (*is_tracing)(void);
    int (*has_function_mode)(void);
    /* As torch_empty, for a CUDA tensor or a small one on the CPU. */
    PyObject *(*empty_strided)(lw_tensor *tensor);

    /* From lanewise.torch._binding, which describes them. */
    PyObject *Parameter, *float_types, *usable, *as_tensor, *increment_version, *nodes, *dispatch,
        *trace_call, *upload;
} torch_api;

extern torch_api torch;

/* torch.Tensor, or NULL if nobody has imported torch. It imports nothing and cannot fail. */
PyTypeObject *torch_tensor_type(void);

/* Fills `torch` unless it is filled, or raises an exception. */
bool torch_api_load(void);

/* Uses libtorch's C++ functions for what every call asks, if they are as it expects. */
void torch_take_shortcuts(PyObject *binding);

/* Gives a new tensor with the device, type, shape and strides in `tensor`, and sets its data. */
PyObject *torch_empty(lw_tensor *tensor);

/* Whether forward-mode differentiation is going on, and whether the profiler is. */
bool torch_has_tangents(void);
bool torch_is_profiling(void);

/* Consumes the result of a Python call, and gives its truth: 1, 0, or -1 if the call failed. */
static inline int take_truth(PyObject *result) {
    int truth = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    return truth;
}

#endif
