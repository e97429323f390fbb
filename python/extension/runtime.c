/* The two halves of info, and set_num_threads. */
#include "operators.h"

#include "devices.h"
#include "errors.h"
#include "read_values.h"

#include <lanewise_mindspore.h>

#include <dlfcn.h>

static PyObject *split_words(const char *text) {
    PyObject *string = PyUnicode_FromString(text);
    PyObject *words = string ? PyUnicode_Split(string, NULL, -1) : NULL;
    Py_XDECREF(string);
    return words;
}

/* The file that the loader chose, which is what ctypes must open to share this library's state. */
static PyObject *library_path(void) {
    Dl_info library;
    if (dladdr((void *)lw_get_info, &library))
        return PyUnicode_DecodeFSDefault(library.dli_fname);
    PyErr_SetString(PyExc_OSError, "the loader does not know the file of the Lanewise library");
    return NULL;
}

static PyObject *describe(const lw_info *info) {
    int threads = default_context.threads ? default_context.threads : info->threads;
    return Py_BuildValue("{ss ss sN si sN}", "version", info->version, "isa", info->isa, "isas",
                         split_words(info->isas), "threads", threads, "library", library_path());
}

static PyObject *get_library_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    static const signature no_parameters = {.function = "info"};
    lw_info info = LW_INFO_INIT;
    lw_status status = lw_get_info(&info);
    if (status == LW_OK)
        return describe(&info);
    raise_status(status, &no_parameters);
    return NULL;
}

static PyObject *enumerate_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    PyObject *devices, *unavailable;
    return survey_devices(&devices, &unavailable) ? Py_BuildValue("NN", devices, unavailable)
                                                  : NULL;
}

PyDoc_STRVAR(set_num_threads_doc,
             "set_num_threads(n)\n--\n\n"
             "Let each call in this process use at most n threads. 0 restores the default.");

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *const *args,
                                 Py_ssize_t nargs, PyObject *kwnames) {
    static const signature signature = {"set_num_threads", .required = 1, .positional = 1,
                                        .parameters = {ARG_N}};
    call_frame call;
    call_begin(&call, &signature, args, nargs, kwnames);
    int64_t threads = read_integer(&call, ARG_N, 0);
    if (threads < 0 || threads > INT32_MAX)
        call_refuse(&call, ARG_N, PyExc_ValueError,
                    "expected a number of threads, or 0 for the default, not %lld",
                    (long long)threads);
    if (!call_failed(&call)) {
        default_context.threads = (int32_t)threads;
        lw_mindspore_set_num_threads(default_context.threads);
    }
    return call_end(&call);
}

PyMethodDef runtime_functions[] = {
    {"get_library_info", get_library_info, METH_NOARGS, NULL},
    {"enumerate_devices", enumerate_devices, METH_NOARGS, NULL},
    FASTCALL_ENTRY(set_num_threads, 0),
    {0},
};
