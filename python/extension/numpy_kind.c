/* NumPy arrays, and whatever NumPy makes an array of. */
#define DEFINE_NUMPY_API
#include "numpy_kind.h"

#include "errors.h"
#include "numpy_memory.h"
#include "objects.h"

#define FLOAT_TYPES "float16, bfloat16, float32 or float64"

/* NumPy's type for each of ours. bfloat16 is ml_dtypes', and is learnt when it is first met. */
static PyArray_Descr *descr_of[LW_I64 + 1];

bool numpy_kind_init(void) {
    if (_import_array() < 0)
        return false;
    descr_of[LW_F32] = PyArray_DescrFromType(NPY_FLOAT32);
    descr_of[LW_F16] = PyArray_DescrFromType(NPY_FLOAT16);
    descr_of[LW_F64] = PyArray_DescrFromType(NPY_FLOAT64);
    descr_of[LW_BOOL] = PyArray_DescrFromType(NPY_BOOL);
    descr_of[LW_I32] = PyArray_DescrFromType(NPY_INT32);
    descr_of[LW_I64] = PyArray_DescrFromType(NPY_INT64);
    return numpy_memory_init();
}

/* ---- Types ----------------------------------------------------------------------------------- */

PyArray_Descr *numpy_type(lw_dtype dtype) { return descr_of[dtype]; }

static bool is_bfloat16(PyArray_Descr *descr) {
    if (descr_of[LW_BF16])
        return descr->typeobj == descr_of[LW_BF16]->typeobj;
    if (PyDataType_ELSIZE(descr) != 2 || PyDataType_ISINTEGER(descr))
        return false;

    PyObject *name = PyType_GetName(descr->typeobj);
    if (name && PyUnicode_CompareWithASCIIString(name, "bfloat16") == 0)
        descr_of[LW_BF16] = PyArray_DescrNewByteorder(descr, NPY_NATIVE);
    Py_XDECREF(name);
    PyErr_Clear(); /* out of memory at worst, and the caller then refuses the type */
    return descr_of[LW_BF16] != NULL;
}

static bool find_float_type(PyArray_Descr *descr, lw_dtype *dtype) {
    switch (descr->type_num) {
    case NPY_FLOAT32: *dtype = LW_F32; return true;
    case NPY_FLOAT16: *dtype = LW_F16; return true;
    case NPY_FLOAT64: *dtype = LW_F64; return true;
    default: *dtype = LW_BF16; return is_bfloat16(descr);
    }
}

static const char *why_unsupported(PyArray_Descr *descr) {
    switch (descr->kind) {
    case 'c': return "the operators are defined on real numbers; pass the real part or magnitude";
    case 'f': return "no kernel has that precision; convert it to " FLOAT_TYPES;
    case 'O': return "its elements are Python objects; convert it to " FLOAT_TYPES;
    case 'S':
    case 'T':
    case 'U': return "its elements are strings; convert it to " FLOAT_TYPES;
    default: return "expected integers, booleans, " FLOAT_TYPES;
    }
}

/* Chooses the type in which C sees an array of `descr`. */
static bool choose_type(PyArray_Descr *descr, array_role role, lw_dtype *dtype) {
    if (find_float_type(descr, dtype))
        return true;

    if (role == ROLE_OUTPUT) {
        PyErr_Format(PyExc_TypeError, "expected " FLOAT_TYPES ", not %S", descr);
        return false;
    }
    if (!PyDataType_ISBOOL(descr) && !PyDataType_ISINTEGER(descr)) {
        PyErr_Format(PyExc_TypeError, "type %S is not supported: %s", descr,
                     why_unsupported(descr));
        return false;
    }
    if (role == ROLE_MASK && PyDataType_ISINTEGER(descr)) {
        PyErr_Format(PyExc_TypeError,
                     "type %S is ambiguous; pass booleans that are true for what to keep, or "
                     "floats to add",
                     descr);
        return false;
    }

    if (role != ROLE_MASK && !keeps_integers(role))
        *dtype = LW_F64;
    else if (PyDataType_ISBOOL(descr))
        *dtype = LW_BOOL;
    else
        *dtype = descr->type_num == NPY_INT32 ? LW_I32 : LW_I64;
    return true;
}

bool parse_numpy_float_type(PyObject *object, lw_dtype *dtype) {
    PyArray_Descr *descr;
    if (!PyArray_DescrConverter(object, &descr))
        return false;
    bool is_float = choose_type(descr, ROLE_OUTPUT, dtype);
    Py_DecRef((PyObject *)descr);
    return is_float;
}

bool require_numpy_type(lw_dtype dtype) {
    if (descr_of[dtype])
        return true;
    PyObject *bfloat16 = import_name("ml_dtypes", "bfloat16");
    if (!bfloat16 && PyErr_ExceptionMatches(PyExc_ImportError))
        PyErr_SetString(PyExc_TypeError, "bfloat16 outside PyTorch needs the package ml_dtypes");
    bool is_learnt = bfloat16 && parse_numpy_float_type(bfloat16, &dtype);
    Py_XDECREF(bfloat16);
    return is_learnt;
}

bool is_integer_scalar(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_Check(object))
        return PyArray_NDIM(array) == 0 && PyArray_ISINTEGER(array);
    return PyLong_Check(object) || PyArray_IsScalar(object, Integer);
}

/* ---- Arrays ---------------------------------------------------------------------------------- */

static bool check_not_masked(PyObject *array) {
    if (PyArray_CheckExact(array))
        return true;
    /* Until someone imports numpy.ma, which is slow, there are no masked arrays. */
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy.ma.core");
    if (!module)
        return true;

    PyObject *masked_type = PyObject_GetAttrString(module, "MaskedArray");
    int is_masked = masked_type ? PyObject_IsInstance(array, masked_type) : -1;
    Py_XDECREF(masked_type);
    if (is_masked > 0)
        PyErr_SetString(PyExc_TypeError,
                        "masked arrays are not supported, as their mask would be ignored; pass a "
                        "plain array, such as its .filled(value)");
    return is_masked == 0;
}

static bool is_ndarray(PyObject *object) { return PyArray_CheckExact(object); }

/* np.asarray would take such an array for one opaque object. Built-in types need no search. */
static bool offers_only_dlpack(PyObject *object) {
    return !PyFloat_CheckExact(object) && !PyList_CheckExact(object) &&
           PyObject_HasAttrString(object, "__dlpack__") &&
           !PyObject_HasAttrString(object, "__array__");
}

static PyObject *from_dlpack(PyObject *object) {
    PyObject *function = import_name("numpy", "from_dlpack");
    PyObject *array = function ? PyObject_CallFunctionObjArgs(function, object, NULL) : NULL;
    Py_XDECREF(function);
    return array;
}

static PyObject *as_array(PyObject *object, array_role role) {
    if (PyArray_Check(object))
        return Py_NewRef(object);
    if (role != ROLE_OUTPUT)
        return offers_only_dlpack(object) ? from_dlpack(object) : PyArray_FROM_O(object);
    raise_wrong_type("a NumPy array", object);
    return NULL;
}

/* C takes data at any address, but only native values at strides of whole elements. */
static bool is_usable_as(PyArrayObject *array, lw_dtype dtype) {
    if (PyArray_TYPE(array) != descr_of[dtype]->type_num || PyArray_ISBYTESWAPPED(array))
        return false;
    npy_intp partial_item = PyArray_ITEMSIZE(array) - 1;
    for (int i = 0; i < PyArray_NDIM(array); i++)
        if (PyArray_DIM(array, i) > 1 && (PyArray_STRIDE(array, i) & partial_item))
            return false;
    return true;
}

static bool check_fits_int64(PyArrayObject *array, array_role role) {
    if (!PyArray_ISUNSIGNED(array) || PyArray_ITEMSIZE(array) < 8 || PyArray_SIZE(array) == 0)
        return true;
    PyObject *largest = PyArray_Max(array, NPY_RAVEL_AXIS, NULL);
    bool fits = largest && PyLong_AsLongLong(largest) >= 0;
    if (largest && !fits)
        PyErr_Format(role == ROLE_INDICES ? PyExc_IndexError : PyExc_OverflowError,
                     "holds %S, which is too large for int64", largest);
    Py_XDECREF(largest);
    return fits;
}

static PyObject *convert(PyArrayObject *array, array_role role, lw_dtype dtype) {
    if (dtype == LW_I64 && !check_fits_int64(array, role))
        return NULL;
    Py_IncRef((PyObject *)descr_of[dtype]);
    return PyArray_FromArray(array, descr_of[dtype],
                             NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_FORCECAST);
}

static void describe(PyArrayObject *array, array_view *view) {
    int shift = __builtin_ctzll(PyArray_ITEMSIZE(array)); /* a small call would feel divisions */
    view->tensor.data = PyArray_DATA(array);
    for (int i = 0; i < view->tensor.rank; i++) {
        view->shape[i] = PyArray_DIM(array, i);
        view->strides[i] = PyArray_STRIDE(array, i) >> shift;
    }
}

static PyObject *open_ndarray(PyArrayObject *array, array_role role, array_view *view) {
    lw_dtype dtype;
    if (!check_not_masked((PyObject *)array) || !choose_type(PyArray_DESCR(array), role, &dtype) ||
        !view_init(view, dtype, PyArray_NDIM(array)))
        return NULL;
    if (role == ROLE_OUTPUT && PyArray_FailUnlessWriteable(array, "the array") < 0)
        return NULL;

    PyObject *usable =
        is_usable_as(array, dtype) ? Py_NewRef((PyObject *)array) : convert(array, role, dtype);
    if (usable)
        describe((PyArrayObject *)usable, view);
    return usable;
}

static PyObject *open_array(PyObject *object, array_role role, array_view *view) {
    PyObject *array = as_array(object, role);
    PyObject *usable = array ? open_ndarray((PyArrayObject *)array, role, view) : NULL;
    Py_XDECREF(array);
    return usable;
}

static PyObject *allocate(array_view *view) {
    if (!require_numpy_type(view->tensor.dtype))
        return NULL;
    PyArray_Descr *descr = descr_of[view->tensor.dtype];
    /* Unsigned products may wrap here. NumPy then refuses the shape. */
    size_t item_size = (size_t)PyDataType_ELSIZE(descr), bytes = item_size;
    npy_intp shape[LW_MAX_RANK], strides[LW_MAX_RANK];
    for (int i = 0; i < view->tensor.rank; i++) {
        shape[i] = view->shape[i];
        strides[i] = (npy_intp)((size_t)view->strides[i] * item_size);
        bytes *= (size_t)view->shape[i];
    }
    PyObject *array = new_numpy_array(descr, view->tensor.rank, shape, strides, bytes);
    if (array)
        view->tensor.data = PyArray_DATA((PyArrayObject *)array);
    return array;
}

static bool copy(PyObject *destination, PyObject *source) {
    return PyArray_CopyInto((PyArrayObject *)destination, (PyArrayObject *)source) == 0;
}

static PyObject *scalar_if_0d(PyObject *array) {
    return PyArray_Return((PyArrayObject *)Py_NewRef(array));
}

const array_kind numpy_kind = {
    .owns = is_ndarray,
    .open = open_array,
    .allocate = allocate,
    .copy = copy,
    .as_result = scalar_if_0d,
    .parse_float_type = parse_numpy_float_type,
};
