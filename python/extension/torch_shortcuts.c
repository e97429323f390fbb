/* A small call asks PyTorch half a dozen things and allocates a tensor, which through Python takes
 * longer than all of torch.softmax. This file calls the functions behind those Python names.
 *
 * Some are C++. Their mangled names fix their parameters, and a probe confirms the one layout that
 * is assumed. With a PyTorch where anything differs, the Python route stays.
 */
#include "torch_api.h"

#include <dlfcn.h>

/* An at::Tensor, which is a pointer to its TensorImpl. A handle of the C ABI points to one. */
typedef struct at_tensor {
    void *impl;
} at_tensor;

typedef struct tensor_object {
    PyObject ob_base;
    at_tensor tensor;
} tensor_object;

static struct {
    bool (*is_neg)(const at_tensor *tensor);
    bool (*is_zero)(const at_tensor *tensor);
    bool (*is_inference)(const at_tensor *tensor);
    bool (*is_inference_mode)(void);
    bool (*requires_grad)(const void *impl);
    int64_t (*count_dispatch_modes)(void);
    bool (*has_function_mode)(void);
    bool (*is_key_included)(uint16_t dispatch_key);
    PyObject *(*move_into_object)(at_tensor *tensor);
    /* The stable C ABI, where 0 is success. */
    bool (*is_grad_enabled)(void);
    int32_t (*get_storage_size)(at_tensor *tensor, int64_t *bytes);
    int32_t (*get_data)(at_tensor *tensor, void **data);
    int32_t (*empty_strided)(int64_t rank, const int64_t *shape, const int64_t *strides,
                             int32_t dtype, int32_t device_type, int32_t index, at_tensor **tensor);
    int32_t (*delete_handle)(at_tensor *tensor);
    int32_t (*cpu)(void), (*cuda)(void), (*dtype[LW_F64 + 1])(void);
} libtorch;

static unsigned short transform_key, jit_tracer_key;

static at_tensor *tensor_of(PyObject *object) { return &((tensor_object *)object)->tensor; }

/* ---- The same answers as lanewise.torch._binding's ------------------------------------------- */

static int holds_its_values(PyObject *object) {
    int64_t bytes;
    return !libtorch.is_neg(tensor_of(object)) && !libtorch.is_zero(tensor_of(object)) &&
           libtorch.get_storage_size(tensor_of(object), &bytes) == 0 && bytes > 0;
}

static int is_writable(PyObject *object) {
    return !libtorch.is_inference(tensor_of(object)) || libtorch.is_inference_mode();
}

static int needs_gradient(PyObject *object) {
    return libtorch.requires_grad(tensor_of(object)->impl) && libtorch.is_grad_enabled();
}

static int is_tracing(void) {
    return libtorch.count_dispatch_modes() > 0 || libtorch.is_key_included(transform_key) ||
           libtorch.is_key_included(jit_tracer_key);
}

static int has_function_mode(void) { return libtorch.has_function_mode(); }

static PyObject *empty_strided(lw_tensor *like) {
    at_tensor *tensor;
    int32_t device_type = like->device.kind == LW_CUDA ? libtorch.cuda() : libtorch.cpu();
    if (libtorch.empty_strided(like->rank, like->shape, like->strides,
                               libtorch.dtype[like->dtype](), device_type, like->device.index,
                               &tensor) != 0)
        return torch_empty(like); /* the C ABI drops the exception, such as OutOfMemoryError */
    libtorch.get_data(tensor, &like->data);
    PyObject *object = libtorch.move_into_object(tensor);
    libtorch.delete_handle(tensor);
    return object;
}

/* ---- Finding them ---------------------------------------------------------------------------- */

static bool is_any_missing;

static void *find(const char *name) {
    void *library = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
    void *function = library ? dlsym(library, name) : NULL;
    is_any_missing |= !function;
    return function;
}

static bool find_functions(void) {
    libtorch.is_neg = find("_ZN2at6native6is_negERKNS_6TensorE");
    libtorch.is_zero = find("_ZN2at6native14_is_zerotensorERKNS_6TensorE");
    libtorch.is_inference = find("_ZN2at6native12is_inferenceERKNS_6TensorE");
    libtorch.is_inference_mode = find("_ZN3c1013InferenceMode10is_enabledEv");
    libtorch.requires_grad = find("_ZNK3c1010TensorImpl13requires_gradEv");
    libtorch.count_dispatch_modes = find("_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv");
    libtorch.has_function_mode = find("_ZN2at4impl27torch_function_mode_enabledEv");
    libtorch.is_key_included = find("_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE");
    libtorch.move_into_object = find("_Z16THPVariable_WrapON2at10TensorBaseE");
    libtorch.is_grad_enabled = find("aoti_torch_grad_mode_is_enabled");
    libtorch.get_storage_size = find("aoti_torch_get_storage_size");
    libtorch.get_data = find("aoti_torch_get_data_ptr");
    libtorch.empty_strided = find("aoti_torch_empty_strided");
    libtorch.delete_handle = find("aoti_torch_delete_tensor_object");
    libtorch.cpu = find("aoti_torch_device_type_cpu");
    libtorch.cuda = find("aoti_torch_device_type_cuda");
    libtorch.dtype[LW_F32] = find("aoti_torch_dtype_float32");
    libtorch.dtype[LW_F16] = find("aoti_torch_dtype_float16");
    libtorch.dtype[LW_BF16] = find("aoti_torch_dtype_bfloat16");
    libtorch.dtype[LW_F64] = find("aoti_torch_dtype_float64");
    return !is_any_missing;
}

void torch_take_shortcuts(PyObject *binding) {
    PyObject *probe = PyObject_CallMethod(binding, "probe", NULL), *tensor;
    unsigned long long impl;
    bool is_read =
        probe && PyArg_ParseTuple(probe, "OKHH", &tensor, &impl, &transform_key, &jit_tracer_key);
    if (is_read && (uintptr_t)tensor_of(tensor)->impl == impl && find_functions()) {
        torch.holds_its_values = holds_its_values;
        torch.is_writable = is_writable;
        torch.needs_gradient = needs_gradient;
        torch.is_tracing = is_tracing;
        torch.has_function_mode = has_function_mode;
        torch.empty_strided = empty_strided;
    }
    Py_XDECREF(probe);
    PyErr_Clear();
}
