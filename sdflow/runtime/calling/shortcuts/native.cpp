// The extension module behind repeated calls on NumPy arrays, and repeated launches. shortcut.py describes its data.
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarrayobject.h>

#include "runtime.h"

namespace {

constexpr int most_values = 64, most_symbols = 256, most_key_words = 512;

// The fields of native.py's tuples.
enum { ENTRY, TABLE, SYMBOLS, FREE_SYMBOLS, PINS, SLOTS, EXTRAS, WATCHED, IS_CURRENT, FAIL, FINISH };
enum { SOURCE, DTYPE, SHAPE, STRIDES, WRITTEN, SCALAR };

PyObject* item(PyObject* tuple, Py_ssize_t position) { return PyTuple_GET_ITEM(tuple, position); }
Py_ssize_t number(PyObject* tuple, Py_ssize_t position) { return PyLong_AsSsize_t(item(tuple, position)); }
PyArrayObject* as_array(PyObject* value) { return reinterpret_cast<PyArrayObject*>(value); }

// A reference that is dropped at the end of its scope.
struct Owned {
    PyObject* object;
    ~Owned() { Py_XDECREF(object); }
    operator PyObject*() const { return object; }
};

// Large results come from the pool, and go back to it when NumPy frees them.
sdflow_pool* pool;
PyObject* pooled_handler;

void* pool_malloc(void*, size_t bytes) { return sdflow::heap::allocate(pool, bytes); }
void pool_free(void*, void* data, size_t) { sdflow::heap::release(pool, data); }

void* pool_calloc(void*, size_t count, size_t size) {
    void* data = pool_malloc(nullptr, count * size);
    return data ? memset(data, 0, count * size) : nullptr;
}

void* pool_realloc(void*, void* old, size_t bytes) {
    void* data = pool_malloc(nullptr, bytes);
    if (data && old) {
        size_t had = sdflow::heap::header(old).bytes;
        memcpy(data, old, had < bytes ? had : bytes);
        pool_free(nullptr, old, had);
    }
    return data;
}

PyDataMem_Handler handler = {"sdflow", 1, {nullptr, pool_malloc, pool_calloc, pool_realloc, pool_free}};

PyObject* new_array(PyObject* slot) {
    auto* dtype = reinterpret_cast<PyArray_Descr*>(Py_NewRef(item(slot, DTYPE)));
    auto* shape = reinterpret_cast<npy_intp*>(PyBytes_AS_STRING(item(slot, SHAPE)));
    auto* strides = reinterpret_cast<npy_intp*>(PyBytes_AS_STRING(item(slot, STRIDES)));
    int rank = PyBytes_GET_SIZE(item(slot, SHAPE)) / sizeof(npy_intp);
    npy_intp bytes = PyDataType_ELSIZE(dtype);
    for (int axis = 0; axis < rank; axis++) bytes *= shape[axis];
    Owned usual{bytes >= sdflow::heap::pooled_from ? PyDataMem_SetHandler(pooled_handler) : nullptr};
    PyObject* array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, rank ? strides : nullptr, nullptr, 0, nullptr);
    if (usual) Py_XDECREF(PyDataMem_SetHandler(usual));
    return array;
}

// The values of a call: positional, then by keyword, then the shortcut's own.
struct Call {
    PyObject* values[2 * most_values];
    int count = 0;
    npy_intp key[most_key_words];
    int words = 0;

    bool add(PyObject* name, PyObject* value) {
        int rank = PyArray_CheckExact(value) ? PyArray_NDIM(as_array(value)) : -1;
        if (count == most_values || words + 2 * rank + 5 > most_key_words) return false;
        values[count++] = value;
        key[words++] = reinterpret_cast<npy_intp>(name);
        key[words++] = reinterpret_cast<npy_intp>(Py_TYPE(value));
        if (rank < 0) return true;
        PyArrayObject* array = as_array(value);
        if (PyArray_TYPE(array) == NPY_VOID || !PyArray_ISNOTSWAPPED(array)) return false;
        npy_intp misalignment = reinterpret_cast<npy_intp>(PyArray_DATA(array)) & 15;
        key[words++] = npy_intp(PyArray_TYPE(array)) << 16 | rank << 8 | misalignment << 1 | PyArray_ISWRITEABLE(array);
        for (int axis = 0; axis < rank; axis++) {
            key[words++] = PyArray_DIM(array, axis);
            key[words++] = PyArray_STRIDE(array, axis);
        }
        return true;
    }

    // The names, types and layouts as bytes, or None where they do not fit.
    PyObject* read(PyObject* args, PyObject* kwargs) {
        for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(args); position++)
            if (!add(nullptr, item(args, position))) Py_RETURN_NONE;
        PyObject *name, *value;
        for (Py_ssize_t cursor = 0; kwargs && PyDict_Next(kwargs, &cursor, &name, &value);)
            if (!add(name, value)) Py_RETURN_NONE;
        return PyBytes_FromStringAndSize(reinterpret_cast<char*>(key), words * sizeof(npy_intp));
    }

    void add_extras(PyObject* extras) {
        for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(extras); position++)
            values[count + position] = item(extras, position);
    }

    bool has_pins_of(PyObject* shortcut) const {
        PyObject* pins = item(shortcut, PINS);
        for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(pins); position++) {
            PyObject *given = values[number(item(pins, position), 0)], *pinned = item(item(pins, position), 1);
            bool comparable = PyLong_CheckExact(given) || PyUnicode_CheckExact(given) || PyArray_IsScalar(given, Integer);
            if (given != pinned && !(comparable && PyObject_RichCompareBool(given, pinned, Py_EQ) == 1)) return false;
        }
        return true;
    }

    bool fill_symbols(PyObject* shortcut, int64_t* symbols) const {
        PyObject *fixed = item(shortcut, SYMBOLS), *free = item(shortcut, FREE_SYMBOLS);
        memcpy(symbols, PyBytes_AS_STRING(fixed), PyBytes_GET_SIZE(fixed));
        for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(free); position++) {
            int overflow;
            PyObject* symbol = item(free, position);
            int64_t value = PyLong_AsLongLongAndOverflow(values[number(symbol, 1)], &overflow);
            if (overflow || value < number(symbol, 2) || value > number(symbol, 3)) return false;
            symbols[number(symbol, 0)] = value;
        }
        return true;
    }

    PyArrayObject* given_array(PyObject* slot) const {
        Py_ssize_t source = number(slot, SOURCE);
        return source >= 0 && item(slot, SCALAR) == Py_False ? as_array(values[source]) : nullptr;
    }

    bool may_overlap(PyObject* slots) const;
};

struct Span {
    char *low, *high;

    explicit Span(PyArrayObject* array) : low(PyArray_BYTES(array)), high(low + PyArray_ITEMSIZE(array)) {
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
            npy_intp reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
            (reach < 0 ? low : high) += reach;
        }
    }
};

bool Call::may_overlap(PyObject* slots) const {
    for (Py_ssize_t first = 0; first < PyTuple_GET_SIZE(slots); first++) {
        PyArrayObject* written = item(item(slots, first), WRITTEN) == Py_True ? given_array(item(slots, first)) : nullptr;
        for (Py_ssize_t second = 0; written && second < PyTuple_GET_SIZE(slots); second++)
            if (PyArrayObject* other = second == first ? nullptr : given_array(item(slots, second))) {
                Span a(written), b(other);
                if (a.low < b.high && b.low < a.high) return true;
            }
    }
    return false;
}

PyObject* finish(PyObject* shortcut, PyObject* objects) {
    PyObject* slots = item(shortcut, SLOTS);
    for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(slots); position++) {
        PyObject* slot = item(slots, position);
        if (number(slot, SOURCE) >= 0 || item(slot, SCALAR) == Py_False) continue;
        PyList_SET_ITEM(objects, position, PyArray_Return(as_array(PyList_GET_ITEM(objects, position))));
        if (!PyList_GET_ITEM(objects, position)) return nullptr;
    }
    PyObject* how = item(shortcut, FINISH);
    return PyLong_CheckExact(how) ? Py_NewRef(PyList_GET_ITEM(objects, PyLong_AsSsize_t(how))) : PyObject_CallOneArg(how, objects);
}

PyObject* run(PyObject* shortcut, const Call& call, int64_t* symbols) {
    PyObject* slots = item(shortcut, SLOTS);
    void* tensors[most_values];
    alignas(16) char scalars[most_values][16];
    Owned objects{PyList_New(PyTuple_GET_SIZE(slots))};
    if (!objects) return nullptr;
    for (Py_ssize_t position = 0; position < PyTuple_GET_SIZE(slots); position++) {
        PyObject* slot = item(slots, position);
        Py_ssize_t source = number(slot, SOURCE);
        PyObject* value = source < 0 ? new_array(slot) : Py_NewRef(call.values[source]);
        if (!value) return nullptr;
        PyList_SET_ITEM(objects.object, position, value);
        bool by_value = source >= 0 && item(slot, SCALAR) == Py_True;
        tensors[position] = by_value ? scalars[position] : PyArray_DATA(as_array(value));
        if (by_value && PyArray_Pack(reinterpret_cast<PyArray_Descr*>(item(slot, DTYPE)), scalars[position], value) < 0)
            return nullptr;
    }

    auto entry = reinterpret_cast<int (*)(void**, int64_t*, sdflow_runtime*)>(PyLong_AsVoidPtr(item(shortcut, ENTRY)));
    sdflow_runtime table = *static_cast<sdflow_runtime*>(PyLong_AsVoidPtr(item(shortcut, TABLE)));
    int status;
    Py_BEGIN_ALLOW_THREADS;
    status = entry(tensors, symbols, &table);
    Py_END_ALLOW_THREADS;
    return status ? PyObject_CallFunction(item(shortcut, FAIL), "in", status, &table) : finish(shortcut, objects);
}

// 1, 0, or -1 after an exception. While all that is watched is the same object, Python need not be asked.
int is_current(PyObject* shortcut) {
    PyObject* watched = item(shortcut, WATCHED);
    bool same = watched != Py_None;
    for (Py_ssize_t position = 0; same && position < PyTuple_GET_SIZE(watched); position++) {
        Owned now{PyObject_CallNoArgs(item(item(watched, position), 0))};
        if (!now) PyErr_Clear();
        same = now == item(item(watched, position), 1);
    }
    if (same) return 1;
    Owned answer{PyObject_CallNoArgs(item(shortcut, IS_CURRENT))};
    return answer ? answer == Py_True : -1;
}

// `state` holds the shortcuts by key, and the function to call where none applies.
PyObject* call(PyObject* state, PyObject* args, PyObject* kwargs) {
    Call call;
    Owned key{call.read(args, kwargs)};
    if (!key) return nullptr;
    Owned candidates{Py_XNewRef(PyDict_GetItem(item(state, 0), key))};
    int64_t symbols[most_symbols];
    for (Py_ssize_t position = 0; candidates && position < PyTuple_GET_SIZE(candidates.object); position++) {
        PyObject* shortcut = item(candidates, position);
        call.add_extras(item(shortcut, EXTRAS));
        if (!call.has_pins_of(shortcut) || !call.fill_symbols(shortcut, symbols) || call.may_overlap(item(shortcut, SLOTS)))
            continue;
        if (int current = is_current(shortcut)) return current < 0 ? nullptr : run(shortcut, call, symbols);
    }
    return PyObject_Call(item(state, 1), args, kwargs);
}

PyMethodDef call_method = {"call", reinterpret_cast<PyCFunction>(call), METH_VARARGS | METH_KEYWORDS, nullptr};

PyObject* caller(PyObject*, PyObject* state) { return PyCFunction_New(&call_method, state); }

PyObject* key(PyObject*, PyObject* const* arguments, Py_ssize_t) { return Call().read(arguments[0], arguments[1]); }

PyObject* use_pool(PyObject*, PyObject* address) {
    pool = static_cast<sdflow_pool*>(PyLong_AsVoidPtr(address));
    Py_RETURN_NONE;
}

PyObject* in_pool(PyObject*, PyObject* action) {
    Owned usual{PyDataMem_SetHandler(pooled_handler)};
    if (!usual) return nullptr;
    PyObject *result = PyObject_CallNoArgs(action), *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    Py_XDECREF(PyDataMem_SetHandler(usual));
    PyErr_Restore(kind, error, traceback);
    return result;
}

#include "launch.h"

PyMethodDef methods[] = {
    {"caller", caller, METH_O, nullptr},
    {"key", reinterpret_cast<PyCFunction>(key), METH_FASTCALL, nullptr},
    {"use_pool", use_pool, METH_O, nullptr},
    {"in_pool", in_pool, METH_O, nullptr},
    {"launcher", launcher, METH_O, nullptr},
    {"context_test", context_test, METH_O, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sdflow_native", nullptr, -1, methods};

}  // namespace

SDFLOW_EXPORT PyObject* PyInit_sdflow_native() {
    import_array();
    pooled_handler = PyCapsule_New(&handler, "mem_handler", nullptr);
    Owned module{pooled_handler ? PyModule_Create(&definition) : nullptr};
    if (!module || PyModule_AddIntConstant(module, "MOST_VALUES", most_values) < 0 ||
        PyModule_AddIntConstant(module, "MOST_ARGUMENT_BYTES", most_argument_bytes) < 0 ||
        PyModule_AddIntConstant(module, "MOST_SYMBOLS", most_symbols) < 0)
        return nullptr;
    return Py_NewRef(module.object);
}
