#include "numpy_memory.h"

#include <stdint.h>

enum {
    ALIGNMENT = 64,
    /* Switching handlers takes a few hundred ns, which smaller outputs would not win back. */
    ALIGNED_FROM_BYTES = 64 << 10
};

/* Blocks are NumPy's own, one ALIGNMENT larger, so they follow its policy on huge pages. The byte
 * before the data says how far back the block starts. */
static const PyDataMemAllocator *numpy_allocator;
static PyObject *aligned_handler;

static void *align_block(unsigned char *block) {
    if (!block)
        return NULL;
    size_t offset = ALIGNMENT - (uintptr_t)block % ALIGNMENT;
    block[offset - 1] = (unsigned char)offset;
    return block + offset;
}

static size_t offset_in_block(const unsigned char *data) { return data[-1]; }

static void *aligned_malloc(void *Py_UNUSED(context), size_t size) {
    return align_block(numpy_allocator->malloc(numpy_allocator->ctx, size + ALIGNMENT));
}

static void *aligned_calloc(void *Py_UNUSED(context), size_t count, size_t size) {
    return align_block(numpy_allocator->calloc(numpy_allocator->ctx, count * size + ALIGNMENT, 1));
}

/* The data keeps its offset, so a resized array is only as aligned as NumPy's are. */
static void *aligned_realloc(void *Py_UNUSED(context), void *data, size_t size) {
    size_t offset = offset_in_block(data);
    char *block =
        numpy_allocator->realloc(numpy_allocator->ctx, (char *)data - offset, size + ALIGNMENT);
    return block ? block + offset : NULL;
}

static void aligned_free(void *Py_UNUSED(context), void *data, size_t size) {
    if (data)
        numpy_allocator->free(numpy_allocator->ctx, (char *)data - offset_in_block(data),
                              size + ALIGNMENT);
}

bool numpy_memory_init(void) {
    static PyDataMem_Handler handler = {
        .name = "lanewise_aligned",
        .version = 1,
        .allocator = {NULL, aligned_malloc, aligned_calloc, aligned_realloc, aligned_free},
    };
    PyDataMem_Handler *numpy_handler =
        PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler");
    if (!numpy_handler)
        return false;
    numpy_allocator = &numpy_handler->allocator;
    aligned_handler = PyCapsule_New(&handler, "mem_handler", NULL);
    return aligned_handler != NULL;
}

static PyObject *new_array(PyArray_Descr *descr, int rank, const npy_intp *shape,
                           const npy_intp *strides) {
    Py_IncRef((PyObject *)descr);
    return PyArray_NewFromDescr(&PyArray_Type, descr, rank, shape, strides, NULL, 0, NULL);
}

static bool set_handler(PyObject *handler) {
    /* A failed allocation's exception must outlast the switch back. */
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *previous = PyDataMem_SetHandler(handler);
    if (type)
        PyErr_Restore(type, error, traceback);
    Py_XDECREF(previous);
    return previous != NULL;
}

PyObject *new_numpy_array(PyArray_Descr *descr, int rank, const npy_intp *shape,
                          const npy_intp *strides, size_t bytes) {
    if (bytes < ALIGNED_FROM_BYTES)
        return new_array(descr, rank, shape, strides);

    PyObject *handler = PyDataMem_GetHandler();
    if (!handler)
        return NULL;
    bool user_has_a_handler = handler != PyDataMem_DefaultHandler;
    Py_DECREF(handler);
    if (user_has_a_handler)
        return new_array(descr, rank, shape, strides);

    if (!set_handler(aligned_handler))
        return NULL;
    PyObject *array = new_array(descr, rank, shape, strides);
    if (!set_handler(PyDataMem_DefaultHandler))
        Py_CLEAR(array);
    return array;
}
