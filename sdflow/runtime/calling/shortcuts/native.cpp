// The extension module that repeats calls. values.py, formulas.py and shortcut.py describe its data.
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/ndarrayobject.h>

#include "table.h"

namespace {

constexpr int most_leaves = 1024, most_words = 4096, most_depth = 16;

// The fields of `Shortcut` and of `Slot`, and the members of the enums of formulas.py and shortcut.py.
enum { PROGRAM, CODE, SYMBOL_COUNT, SLOTS, MAKERS, EXTRAS, EXTRAS_KEY, WATCHED, IS_CURRENT, BEFORE, AFTER, RETURNS,
       FINISH, ADMIT, EXPLAIN };
struct Slot {
    enum : int64_t { GIVEN, SCALAR, NEW, RESIZED } kind;
    int64_t leaf, rank, itemsize, stride_bytes, written;
};
enum { CONSTANT, NUMBER, ADD, MULTIPLY, DIVIDE, REMAINDER, MINIMUM, MAXIMUM,
       IS_NUMBER, IS_ZERO, IS_NOT_ZERO, IS_NOT_NEGATIVE };
enum { AS_IT_IS, AS_SCALAR, AS_PYTHON, FORMS };

PyObject* item(PyObject* tuple, Py_ssize_t position) { return PyTuple_GET_ITEM(tuple, position); }
PyArrayObject* as_array(PyObject* value) { return reinterpret_cast<PyArrayObject*>(value); }
bool raised(PyObject* kind) { return PyErr_ExceptionMatches(kind); }

// The contents of a bytes object.
template <class T> struct Packed {
    const T *first, *last;

    explicit Packed(PyObject* bytes)
        : first(reinterpret_cast<T*>(PyBytes_AS_STRING(bytes))), last(first + PyBytes_GET_SIZE(bytes) / sizeof(T)) {}
    const T* begin() const { return first; }
    const T* end() const { return last; }
};

// A reference that is dropped at the end of its scope.
struct Owned {
    PyObject* object;
    ~Owned() { Py_XDECREF(object); }
    operator PyObject*() const { return object; }
};

PyObject* tuple_of(const int64_t* numbers, int64_t count) {
    Owned tuple{PyTuple_New(count)};
    for (int64_t at = 0; tuple && at < count; at++)
        if (PyObject* number = PyLong_FromLongLong(numbers[at])) PyTuple_SET_ITEM(tuple.object, at, number);
        else return nullptr;
    return Py_XNewRef(tuple.object);
}

// ---- NumPy's new arrays. Large ones come from the pool, and go back to it when NumPy frees them. ----

sdflow_pool* pool;
PyObject *pooled_handler, *readers;
int (*run_program)(const sdflow::Program*, void**, int64_t*);
// A block that is to be the memory of the next array, because it holds the array's elements already.
thread_local void* filled_block;

void* pool_malloc(void*, size_t bytes) {
    void* data = filled_block;
    filled_block = nullptr;
    return data ? data : sdflow::heap::allocate(pool, bytes);
}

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

// `contents`, if it is given, is a block of the heap with the elements in row-major order, and is used up.
PyObject* new_array(PyObject* dtype, const Slot& slot, const int64_t* shape, const int64_t* strides, void* contents) {
    int64_t bytes = slot.itemsize;
    for (int axis = 0; axis < slot.rank; axis++) bytes *= shape[axis];
    Owned usual{bytes >= sdflow::heap::pooled_from ? PyDataMem_SetHandler(pooled_handler) : nullptr};
    const bool adopts = contents && usual && sdflow::heap::header(contents).bytes <= 2 * bytes;
    if (adopts) filled_block = contents;
    auto* descriptor = reinterpret_cast<PyArray_Descr*>(Py_NewRef(dtype));
    PyObject* array = PyArray_NewFromDescr(&PyArray_Type, descriptor, slot.rank, (const npy_intp*)shape,
                                           slot.rank ? (const npy_intp*)strides : nullptr, nullptr, 0, nullptr);
    if (usual) Py_XDECREF(PyDataMem_SetHandler(usual));
    if (array && contents && !adopts) memcpy(PyArray_DATA(as_array(array)), contents, bytes);
    if (contents) sdflow::heap::release(pool, adopts ? filled_block : contents), filled_block = nullptr;
    return array;
}

// ---- The values of a call ----

struct Leaf {
    PyObject* object;
    char* address;
    int first_number;
};

// Its methods return false for a call that does not fit, and then an exception may be set.
struct Values {
    Leaf leaves[most_leaves];
    int64_t key[most_words], numbers[most_words];
    PyObject* compared[most_leaves];  // the parts of the key that are compared by value
    int leaf_count = 0, key_count = 0, number_count = 0, compared_count = 0;
    PyObject* opened = nullptr;  // the set of classes whose objects are opened, as `Terms.opened` are

    ~Values() { truncate(0, 0, 0, 0); }

    void truncate(int to_leaves, int to_key, int to_numbers, int to_compared) {
        while (leaf_count > to_leaves) Py_DECREF(leaves[--leaf_count].object);
        while (compared_count > to_compared) Py_DECREF(compared[--compared_count]);
        key_count = to_key, number_count = to_numbers;
    }

    bool read(PyObject* args, PyObject* kwargs, PyObject* classes) {
        opened = classes;
        return add_all(args, 0) && (!kwargs || add_items(kwargs, 0));
    }

    PyObject* make_key() const {
        PyObject* bytes = PyBytes_FromStringAndSize(reinterpret_cast<const char*>(key), 8 * key_count);
        if (!bytes || !compared_count) return bytes;
        Owned first{bytes};
        PyObject* tuple = PyTuple_New(compared_count + 1);
        for (int at = 0; tuple && at <= compared_count; at++)
            PyTuple_SET_ITEM(tuple, at, Py_NewRef(at ? compared[at - 1] : bytes));
        return tuple;
    }

    bool add(PyObject* value, int depth) {
        if (depth > most_depth || leaf_count == most_leaves || key_count + 4 > most_words) return false;
        if (number_count + 2 * NPY_MAXDIMS > most_words) return false;
        key[key_count++] = reinterpret_cast<int64_t>(Py_TYPE(value));
        if (PyArray_Check(value))
            return PyArray_HASFIELDS(as_array(value)) ? add_fields(value, depth + 1) : add_array(as_array(value));
        if (PyFloat_CheckExact(value)) return add_leaf(value);
        if (PyLong_CheckExact(value)) return add_leaf(value) && add_integer(value);
        if (opened && PySet_Contains(opened, reinterpret_cast<PyObject*>(Py_TYPE(value))) > 0)
            return add_opened(value, depth + 1);
        if (PyTuple_Check(value) || PyList_Check(value)) return add_all(value, depth + 1);
        if (PyDict_CheckExact(value)) return add_items(value, depth + 1);
        if (PyObject* reader = PyDict_GetItem(readers, reinterpret_cast<PyObject*>(Py_TYPE(value))))
            return add_foreign(value, reader, depth);
        add_leaf(value);
        if (PyArray_IsScalar(value, Integer)) return add_integer(value);
        if (PyComplex_CheckExact(value) || PyArray_IsScalar(value, Inexact)) return true;
        if (PyUnicode_CheckExact(value) || PyArray_DescrCheck(value)) return compare(value);
        if (PySlice_Check(value) || PyRange_Check(value)) return compare(Owned{PyObject_Repr(value)});
        key[key_count++] = reinterpret_cast<int64_t>(value);
        return true;
    }

  private:
    bool add_leaf(PyObject* value, void* address = nullptr) {
        leaves[leaf_count++] = {Py_NewRef(value), static_cast<char*>(address), number_count};
        return true;
    }

    bool compare(PyObject* value) {
        return value && compared_count < most_leaves && (compared[compared_count++] = Py_NewRef(value));
    }

    bool add_integer(PyObject* value) {
        int overflow;
        numbers[number_count++] = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow && !(numbers[number_count - 1] == -1 && PyErr_Occurred());
    }

    bool add_array(PyArrayObject* array) {
        if (PyArray_TYPE(array) == NPY_VOID || !PyArray_ISNOTSWAPPED(array)) return false;
        const int rank = PyArray_NDIM(array);
        const int64_t misalignment = reinterpret_cast<int64_t>(PyArray_DATA(array)) & 15;
        const int64_t type = PyArray_TYPE(array);
        key[key_count++] = type << 16 | rank << 8 | misalignment << 1 | PyArray_ISWRITEABLE(array);
        add_leaf(reinterpret_cast<PyObject*>(array), PyArray_DATA(array));
        for (int axis = 0; axis < rank; axis++) numbers[number_count++] = PyArray_DIM(array, axis);
        for (int axis = 0; axis < rank; axis++) numbers[number_count++] = PyArray_STRIDE(array, axis);
        return true;
    }

    // A list is told from an empty one, which a function may read.
    bool add_opened(PyObject* value, int depth) {
        if (PyList_CheckExact(value)) return key[key_count++] = -1, true;
        Owned attributes{PyObject_GenericGetDict(value, nullptr)};
        return attributes && add_items(attributes, depth);
    }

    bool add_fields(PyObject* array, int depth) {
        PyArray_Descr* dtype = PyArray_DESCR(as_array(array));
        PyObject* names = PyDataType_NAMES(dtype);
        bool fits = add(reinterpret_cast<PyObject*>(dtype), depth);
        for (Py_ssize_t at = 0; fits && at < PyTuple_GET_SIZE(names); at++) {
            Owned field{PyObject_GetItem(array, item(names, at))};
            fits = field && add(field, depth);
        }
        return fits;
    }

    // A reader gives a list of the value's parts, or else (address, the rest of its key, shape, strides).
    bool add_foreign(PyObject* value, PyObject* reader, int depth) {
        Owned found{PyObject_CallOneArg(reader, value)};
        if (!found) {
            // An array with no memory of its own, which the call in full explains.
            if (raised(PyExc_RuntimeError)) PyErr_Clear();
            return false;
        }
        if (PyList_Check(found.object)) return add_all(found, depth + 1);
        add_leaf(value, PyLong_AsVoidPtr(item(found, 0)));
        const Py_ssize_t rank = PyTuple_GET_SIZE(item(found, 2));
        if (rank > NPY_MAXDIMS) return false;
        key[key_count++] = -rank * 16 - (reinterpret_cast<int64_t>(leaves[leaf_count - 1].address) & 15) - 1;
        for (int field = 2; field < 4; field++)
            for (Py_ssize_t axis = 0; axis < rank; axis++)
                if (!add_integer(item(item(found, field), axis))) return false;
        return compare(item(found, 1));
    }

    bool add_all(PyObject* sequence, int depth) {
        key[key_count++] = PySequence_Fast_GET_SIZE(sequence);
        for (Py_ssize_t at = 0; at < PySequence_Fast_GET_SIZE(sequence); at++)
            if (!add(PySequence_Fast_GET_ITEM(sequence, at), depth)) return false;
        return true;
    }

    bool add_items(PyObject* dict, int depth) {
        if (PyDict_GET_SIZE(dict) || depth) key[key_count++] = PyDict_GET_SIZE(dict);
        PyObject *name, *value;
        for (Py_ssize_t cursor = 0; PyDict_Next(dict, &cursor, &name, &value);)
            if (!PyUnicode_CheckExact(name) || !compare(name) || !add(value, depth)) return false;
        return true;
    }
};

// ---- Whether a shortcut applies ----

// Runs the code of formulas.py. It leaves the symbols on the stack, and then the layouts of the results.
bool evaluate(PyObject* code, const int64_t* numbers, int64_t* top) {
    const Packed<int64_t> words(code);
    for (const int64_t* next = words.first; next < words.last;) {
        const int64_t operation = *next++;
        if (operation <= NUMBER) {
            *top++ = operation == CONSTANT ? *next : numbers[*next];
            next++;
            continue;
        }
        const int64_t b = *--top;
        if (operation >= IS_NUMBER) {
            const bool holds = operation == IS_NUMBER     ? b == numbers[*next++]
                               : operation == IS_ZERO     ? b == 0
                               : operation == IS_NOT_ZERO ? b != 0
                                                          : b >= 0;
            if (!holds) return false;
            continue;
        }
        int64_t& a = top[-1];
        if (operation == ADD && __builtin_add_overflow(a, b, &a)) return false;
        if (operation == MULTIPLY && __builtin_mul_overflow(a, b, &a)) return false;
        if (operation == MINIMUM || operation == MAXIMUM) a = (a < b) == (operation == MINIMUM) ? a : b;
        if (operation != DIVIDE && operation != REMAINDER) continue;
        if (a == INT64_MIN) return false;
        const int64_t quotient = b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
        a = operation == DIVIDE ? quotient : b ? a - quotient * b : 0;
    }
    return true;
}

// The bytes that an array reaches. If there is a `period`, steps that are multiples of it are left out.
struct Span {
    int64_t low, high;

    Span(const Slot& slot, const Values& values, int64_t period = 0)
        : low(int64_t(values.leaves[slot.leaf].address)), high(low + slot.itemsize) {
        const int64_t* shape = values.numbers + values.leaves[slot.leaf].first_number;
        for (int axis = 0; axis < slot.rank; axis++) {
            if (!shape[axis]) {
                low = high = 0;
                return;
            }
            const int64_t step = shape[slot.rank + axis] * slot.stride_bytes;
            if (!period || step % period) (step < 0 ? low : high) += (shape[axis] - 1) * step;
        }
    }
};

// Columns of one matrix, or fields of one record, keep to their own part of each row.
bool are_apart(const Slot& first, const Slot& second, const Values& values) {
    if (const Span a(first, values), b(second, values); a.high <= b.low || b.high <= a.low) return true;
    const int64_t* strides = values.numbers + values.leaves[first.leaf].first_number + first.rank;
    for (int axis = 0; axis < first.rank; axis++)
        if (const int64_t period = llabs(strides[axis]) * first.stride_bytes) {
            const Span a(first, values, period), b(second, values, period);
            const int64_t distance = ((b.low - a.low) % period + period) % period;
            if (distance >= a.high - a.low && distance + b.high - b.low <= period) return true;
        }
    return false;
}

bool may_overlap(const Packed<Slot>& slots, const Values& values) {
    for (const Slot& written : slots)
        if (written.kind == Slot::GIVEN && written.written)
            for (const Slot& other : slots)
                if (other.kind == Slot::GIVEN && &other != &written && !are_apart(written, other, values)) return true;
    return false;
}

// A reader of what the function finds by itself fails if that has been deleted, which the call in full explains.
PyObject* read_outside(PyObject* reader) {
    PyObject* value = PyObject_CallNoArgs(reader);
    if (!value && (raised(PyExc_LookupError) || raised(PyExc_AttributeError) || raised(PyExc_ValueError)))
        PyErr_Clear();
    return value;
}

bool add_extras(PyObject* shortcut, Values& values) {
    PyObject* extras = item(shortcut, EXTRAS);
    const int first = values.key_count;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(extras); at++)
        if (Owned value{read_outside(item(extras, at))}; !value || !values.add(value, 0)) return false;
    const Packed<int64_t> expected(item(shortcut, EXTRAS_KEY));
    const int count = values.key_count - first;
    return count == expected.last - expected.first && !memcmp(expected.first, values.key + first, 8 * count);
}

// While all that is watched is the same object, Python need not be asked.
bool is_current(PyObject* shortcut) {
    PyObject* watched = item(shortcut, WATCHED);
    bool same = watched != Py_None;
    for (Py_ssize_t at = 0; same && at < PyTuple_GET_SIZE(watched); at++)
        same = Owned{read_outside(item(item(watched, at), 0))} == item(item(watched, at), 1);
    return same || (!PyErr_Occurred() && Owned{PyObject_CallNoArgs(item(shortcut, IS_CURRENT))} == Py_True);
}

// ---- Running a shortcut ----

bool call_hook(PyObject* hook, PyObject* objects) {
    return hook == Py_None || Owned{PyObject_CallOneArg(hook, objects)};
}

PyObject* returned(PyObject* form, PyObject* objects) {
    if (form == Py_None) return Py_NewRef(form);
    if (PyLong_CheckExact(form)) {
        const Py_ssize_t number = PyLong_AsSsize_t(form);
        PyObject* object = PyList_GET_ITEM(objects, number / FORMS);
        if (number % FORMS == AS_PYTHON) return PyObject_CallMethod(object, "item", nullptr);
        return number % FORMS == AS_SCALAR ? PyArray_Return(as_array(Py_NewRef(object))) : Py_NewRef(object);
    }
    Owned tuple{PyTuple_New(PyTuple_GET_SIZE(form))};
    for (Py_ssize_t at = 0; tuple && at < PyTuple_GET_SIZE(form); at++)
        if (PyObject* member = returned(item(form, at), objects)) PyTuple_SET_ITEM(tuple.object, at, member);
        else return nullptr;
    return Py_XNewRef(tuple.object);
}

// A maker is a dtype for NumPy, and otherwise the pair of functions that make an array and find its address.
PyObject* make_result(PyObject* maker, const Slot& slot, const int64_t* layout, void*& address) {
    if (PyArray_DescrCheck(maker)) {
        PyObject* array = new_array(maker, slot, layout, layout + slot.rank, nullptr);
        if (array) address = PyArray_DATA(as_array(array));
        return array;
    }
    Owned shape{tuple_of(layout, slot.rank)}, strides{tuple_of(layout + slot.rank, slot.rank)};
    if (!shape || !strides) return nullptr;
    Owned array{PyObject_CallFunctionObjArgs(item(maker, 0), shape.object, strides.object, nullptr)};
    Owned number{array ? PyObject_CallOneArg(item(maker, 1), array) : nullptr};
    if (!number) return nullptr;
    address = PyLong_AsVoidPtr(number);
    return Py_NewRef(array.object);
}

// Here a maker that is no dtype takes the address and the shape. `places` are those of the extents among the symbols.
PyObject* take_result(PyObject* maker, const Slot& slot, const int64_t* places, const int64_t* symbols, void* address) {
    int64_t shape[NPY_MAXDIMS];
    for (int axis = 0; axis < slot.rank; axis++) shape[axis] = symbols[places[axis]];
    if (PyArray_DescrCheck(maker)) return new_array(maker, slot, shape, nullptr, address);
    return PyObject_CallFunction(maker, "NN", PyLong_FromVoidPtr(address), tuple_of(shape, slot.rank));
}

// A kernel that meets a broken sparse structure cannot say much, so Python may replace the exception.
PyObject* explain(PyObject* hook, PyObject* args, PyObject* kwargs) {
    if (hook == Py_None || !(raised(PyExc_IndexError) || raised(PyExc_ValueError))) return nullptr;
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    if (Owned{PyObject_Call(hook, args, kwargs)}) PyErr_Restore(kind, error, traceback);
    else Py_XDECREF(kind), Py_XDECREF(error), Py_XDECREF(traceback);
    return nullptr;
}

PyObject* run(PyObject* shortcut, const Values& values, int64_t* symbols) {
    const Packed<Slot> slots(item(shortcut, SLOTS));
    const Py_ssize_t count = slots.last - slots.first;
    void* tensors[most_leaves];
    alignas(16) char scalars[most_leaves][16];
    const int64_t *layouts[most_leaves], *layout = symbols + PyLong_AsSsize_t(item(shortcut, SYMBOL_COUNT));
    Owned objects{PyList_New(count)};
    for (Py_ssize_t at = 0; objects && at < count; at++) {
        const Slot& slot = slots.first[at];
        PyObject *maker = item(item(shortcut, MAKERS), at), *object;
        if (slot.kind >= Slot::NEW) {
            tensors[at] = nullptr, layouts[at] = layout, layout += (slot.kind == Slot::NEW ? 2 : 1) * slot.rank;
            object = slot.kind == Slot::NEW ? make_result(maker, slot, layouts[at], tensors[at]) : Py_NewRef(Py_None);
        } else {
            object = Py_NewRef(values.leaves[slot.leaf].object);
            tensors[at] = slot.kind == Slot::GIVEN ? values.leaves[slot.leaf].address : scalars[at];
        }
        if (!object) return nullptr;
        PyList_SET_ITEM(objects.object, at, object);
        if (slot.kind == Slot::SCALAR && PyArray_Pack(reinterpret_cast<PyArray_Descr*>(maker), scalars[at], object) < 0)
            return nullptr;
    }
    if (!objects || !call_hook(item(shortcut, BEFORE), objects)) return nullptr;
    const auto* program = static_cast<sdflow::Program*>(PyLong_AsVoidPtr(item(shortcut, PROGRAM)));
    if (run_program(program, tensors, symbols)) return nullptr;
    for (Py_ssize_t at = 0; at < count; at++)
        if (slots.first[at].kind == Slot::RESIZED) {
            PyObject* maker = item(item(shortcut, MAKERS), at);
            PyObject* array = take_result(maker, slots.first[at], layouts[at], symbols, tensors[at]);
            if (!array || PyList_SetItem(objects, at, array)) return nullptr;
        }
    return call_hook(item(shortcut, AFTER), objects) ? returned(item(shortcut, RETURNS), objects) : nullptr;
}

// Returns null, and sets no exception, if no shortcut applies. It is apart so that a call in full has the stack free.
__attribute__((noinline)) PyObject* repeat(PyObject* table, PyObject* args, PyObject* kwargs, PyObject* opened) {
    Values values;
    Owned key{values.read(args, kwargs, opened) ? values.make_key() : nullptr};
    Owned candidates{key ? Py_XNewRef(PyDict_GetItemWithError(table, key)) : nullptr};
    const int own[] = {values.leaf_count, values.key_count, values.number_count, values.compared_count};
    int64_t stack[most_words];
    for (Py_ssize_t at = 0; candidates && at < PyTuple_GET_SIZE(candidates.object); at++) {
        PyObject* shortcut = item(candidates, at);
        if (add_extras(shortcut, values) && evaluate(item(shortcut, CODE), values.numbers, stack) &&
            !may_overlap(Packed<Slot>(item(shortcut, SLOTS)), values) && is_current(shortcut)) {
            PyObject* admit = item(shortcut, ADMIT);
            Owned finish{admit == Py_None ? Py_NewRef(item(shortcut, FINISH)) : PyObject_Call(admit, args, kwargs)};
            if (!finish || finish == Py_False) return nullptr;
            PyObject* result = run(shortcut, values, stack);
            if (!result) return explain(item(shortcut, EXPLAIN), args, kwargs);
            return finish == Py_None ? result : PyObject_CallOneArg(finish, Owned{result});
        }
        if (PyErr_Occurred()) break;
        values.truncate(own[0], own[1], own[2], own[3]);
    }
    return nullptr;
}

// ---- The module ----

// `state` holds the shortcuts by key, the function that makes a call in full, and the classes that calls have opened.
PyObject* call(PyObject* state, PyObject* args, PyObject* kwargs) {
    PyObject* result = repeat(item(state, 0), args, kwargs, nullptr);
    if (!result && !PyErr_Occurred() && PySet_GET_SIZE(item(state, 2)))
        result = repeat(item(state, 0), args, kwargs, item(state, 2));
    return result || PyErr_Occurred() ? result : PyObject_Call(item(state, 1), args, kwargs);
}

PyMethodDef call_method = {"call", reinterpret_cast<PyCFunction>(call), METH_VARARGS | METH_KEYWORDS, nullptr};

PyObject* caller(PyObject*, PyObject* state) { return PyCFunction_New(&call_method, state); }

// For (args, kwargs, opened, extras): the key, the extras' key, the numbers, and where each leaf's begin; or None.
PyObject* read_call(PyObject*, PyObject* call) {
    Values values;
    Owned key{values.read(item(call, 0), item(call, 1), item(call, 2)) ? values.make_key() : nullptr};
    const int first = values.key_count;
    bool fits = key;
    for (Py_ssize_t at = 0; fits && at < PyTuple_GET_SIZE(item(call, 3)); at++)
        fits = values.add(item(item(call, 3), at), 0);
    if (!fits) return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
    int64_t starts[most_leaves + 1];
    for (int at = 0; at < values.leaf_count; at++) starts[at] = values.leaves[at].first_number;
    starts[values.leaf_count] = values.number_count;
    return Py_BuildValue("Oy#NN", key.object, values.key + first, Py_ssize_t(8 * (values.key_count - first)),
                         tuple_of(values.numbers, values.number_count), tuple_of(starts, values.leaf_count + 1));
}

PyObject* connect(PyObject*, PyObject* parts) {
    pool = static_cast<sdflow_pool*>(PyLong_AsVoidPtr(item(parts, 0)));
    run_program = reinterpret_cast<decltype(run_program)>(PyLong_AsVoidPtr(item(parts, 1)));
    readers = Py_NewRef(item(parts, 2));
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

PyMethodDef methods[] = {
    {"caller", caller, METH_O, nullptr},
    {"read", read_call, METH_VARARGS, nullptr},
    {"connect", connect, METH_VARARGS, nullptr},
    {"in_pool", in_pool, METH_O, nullptr},
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sdflow_native", nullptr, -1, methods};

}  // namespace

SDFLOW_EXPORT PyObject* PyInit_sdflow_native() {
    import_array();
    pooled_handler = PyCapsule_New(&handler, "mem_handler", nullptr);
    Owned module{pooled_handler ? PyModule_Create(&definition) : nullptr};
    if (!module || PyModule_AddIntConstant(module, "MOST_SLOTS", most_leaves) < 0 ||
        PyModule_AddIntConstant(module, "MOST_WORDS", most_words) < 0)
        return nullptr;
    return Py_NewRef(module.object);
}
