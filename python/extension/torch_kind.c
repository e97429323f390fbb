/* PyTorch tensors, on the CPU or on CUDA. torch_route.h has what autograd and tracing need. */
#include "array_kind.h"
#include "devices.h"
#include "numpy_kind.h"
#include "torch_api.h"

#include <string.h>
#include <sys/mman.h>

#include <pthread.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

static const dl_type dl_type_of[] = {
    [LW_F32] = {DL_FLOAT, 32, 1}, [LW_F16] = {DL_FLOAT, 16, 1}, [LW_BF16] = {DL_BFLOAT, 16, 1},
    [LW_F64] = {DL_FLOAT, 64, 1}, [LW_BOOL] = {DL_BOOL, 8, 1},  [LW_I32] = {DL_INT, 32, 1},
    [LW_I64] = {DL_INT, 64, 1},
};

static bool is_tensor(PyObject *object) {
    /* Tensor is defined in Python. That spares arrays and numbers the search for torch. */
    if (PyFloat_CheckExact(object) || PyLong_CheckExact(object) ||
        !PyType_HasFeature(Py_TYPE(object), Py_TPFLAGS_HEAPTYPE))
        return false;
    PyTypeObject *type = torch_tensor_type();
    return type && PyObject_TypeCheck(object, type);
}

/* ---- Types ----------------------------------------------------------------------------------- */

static bool find_type(dl_type type, array_role role, lw_dtype *dtype) {
    lw_dtype last = keeps_integers(role) ? LW_I64 : role == ROLE_MASK ? LW_BOOL : LW_F64;
    for (*dtype = LW_F32; *dtype <= last; ++*dtype)
        if (memcmp(&type, &dl_type_of[*dtype], sizeof type) == 0)
            return true;
    return false;
}

static bool parse_float_type(PyObject *object, lw_dtype *dtype) {
    for (*dtype = LW_F32; *dtype <= LW_F64; ++*dtype)
        if (object == PyTuple_GetItem(torch.float_types, *dtype))
            return true;
    if (!Py_IS_TYPE(object, Py_TYPE(PyTuple_GetItem(torch.float_types, 0))))
        return parse_numpy_float_type(object, dtype);
    PyErr_Format(PyExc_TypeError, "expected float16, bfloat16, float32 or float64, not %R", object);
    return false;
}

/* ---- Tensors --------------------------------------------------------------------------------- */

static bool is_empty(const dl_tensor *tensor) {
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] == 0)
            return true;
    return false;
}

/* False, with no exception, unless C can use the tensor's memory as it is. */
static bool borrow(PyObject *object, array_role role, dl_tensor *tensor, lw_dtype *dtype) {
    bool is_usable = torch.exchange->view(object, tensor) == 0 &&
                     find_type(tensor->type, role, dtype) &&
                     (tensor->device_type == DL_CPU ||
                      (tensor->device_type == DL_CUDA && !is_read_on_host(role))) &&
                     (is_empty(tensor) || (tensor->data && torch.holds_its_values(object) > 0)) &&
                     (role != ROLE_OUTPUT || torch.is_writable(object) > 0);
    if (!is_usable)
        PyErr_Clear();
    return is_usable;
}

/* Gives a copy that `borrow` takes, or raises the reason why there is none. */
static PyObject *convert(PyObject *object, array_role role, dl_tensor *tensor, lw_dtype *dtype) {
    static const char *const role_names[] = {
        [ROLE_VALUES] = "values", [ROLE_MASK] = "mask",     [ROLE_INDICES] = "indices",
        [ROLE_OUTPUT] = "output", [ROLE_MATRIX] = "matrix", [ROLE_UPLOAD] = "upload"};
    PyObject *copy = PyObject_CallFunction(torch.usable, "Os", object, role_names[role]);
    if (copy && !borrow(copy, role, tensor, dtype)) {
        PyErr_SetString(PyExc_TypeError, "this tensor has no memory of its own to read");
        Py_CLEAR(copy);
    }
    return copy;
}

static lw_device get_device(const dl_tensor *tensor) {
    return tensor->device_type == DL_CUDA ? (lw_device){LW_CUDA, tensor->device_index}
                                          : (lw_device){LW_CPU, 0};
}

static bool has_values_on(PyObject *object, lw_device device) {
    dl_tensor tensor;
    if (torch.exchange->view(object, &tensor) == 0)
        return is_same_device(get_device(&tensor), device);
    PyErr_Clear();
    return false;
}

static PyObject *open_tensor(PyObject *object, array_role role, array_view *view) {
    if (!torch_api_load())
        return NULL;
    dl_tensor tensor;
    lw_dtype dtype;
    PyObject *usable = borrow(object, role, &tensor, &dtype)
                           ? Py_NewRef(object)
                           : convert(object, role, &tensor, &dtype);
    if (!usable || !view_init(view, dtype, tensor.rank)) {
        Py_XDECREF(usable);
        return NULL;
    }
    view->tensor.data = tensor.data ? tensor.data + tensor.byte_offset : NULL;
    view->tensor.device = get_device(&tensor);
    for (int i = 0; i < tensor.rank; i++) {
        view->shape[i] = tensor.shape[i];
        view->strides[i] = tensor.strides[i];
    }
    return usable;
}

/* Faulting in fresh memory by 4 KiB pages takes several times as long as filling it. */
static void advise_huge_pages(char *data, size_t bytes) {
    size_t lead = -(uintptr_t)data % HUGE_PAGE_BYTES;
    madvise(data + lead, (bytes - lead) & -(size_t)HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

static PyObject *allocate(array_view *view) {
    lw_tensor *tensor = &view->tensor;
    if (tensor->device.kind != LW_CPU)
        return torch.empty_strided(tensor);
    double bytes = dl_type_of[tensor->dtype].bits / 8.0; /* an integer could overflow */
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (double)tensor->shape[i];
    if (bytes < 2.0 * HUGE_PAGE_BYTES)
        return torch.empty_strided(tensor);
    PyObject *object = torch_empty(tensor);
    if (object)
        advise_huge_pages(tensor->data, (size_t)bytes);
    return object;
}

static bool copy(PyObject *destination, PyObject *source) {
    PyObject *result = PyObject_CallMethod(destination, "copy_", "O", source);
    Py_XDECREF(result);
    return result != NULL;
}

/* ---- Threads and streams --------------------------------------------------------------------- */

typedef struct tasks {
    void (*run)(void *argument, int32_t i);
    void *argument;
} tasks;

static void run_tasks(int64_t begin, int64_t end, void *argument) {
    const tasks *all = argument;
    for (int64_t i = begin; i < end; i++)
        all->run(all->argument, (int32_t)i);
}

static void on_torch_pool(void *Py_UNUSED(pool), int32_t count, void (*run)(void *, int32_t),
                          void *argument) {
    torch.parallel_for(0, count, 1, run_tasks, &(tasks){run, argument});
}

/* In a forked child, PyTorch's pool may wait for the parent's threads. The library's does not. */
static bool is_forked_child;

static void note_fork(void) { is_forked_child = true; }

__attribute__((constructor)) static void register_fork_handler(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

static bool prepare_context(lw_device device, lw_context *context) {
    if (device.kind == LW_CUDA)
        return torch.exchange->current_stream(DL_CUDA, device.index, &context->stream) == 0;
    uint32_t threads = 1;
    torch.get_num_threads(&threads);
    if (context->threads == 0 || (uint32_t)context->threads > threads)
        context->threads = (int32_t)threads;
    context->parallel_for = is_forked_child ? NULL : on_torch_pool;
    return true;
}

const array_kind torch_kind = {
    .owns = is_tensor,
    .has_values_on = has_values_on,
    .open = open_tensor,
    .allocate = allocate,
    .copy = copy,
    .as_result = Py_NewRef,
    .parse_float_type = parse_float_type,
    .prepare_context = prepare_context,
    .allocates_scratch = true,
};
