// The two calls of the CUDA driver that every replay makes. Through Python's bindings they take longer than torch
// needs for a whole operation. Each function is bound to a tuple, which native.py describes.

constexpr int most_argument_bytes = 4096;

template <class T> T* bytes_of(PyObject* tuple, Py_ssize_t position) {
    return reinterpret_cast<T*>(PyBytes_AS_STRING(PyTuple_GET_ITEM(tuple, position)));
}

struct Launch {
    int (*call)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
    void *function, *stream;
    int64_t blocks, threads, shared_bytes;
};

struct Relocation {
    int64_t word, region, offset;
};

PyObject* launch(PyObject* state, PyObject* regions) {
    enum { LAUNCH, ARGUMENTS, RELOCATIONS, ON_ERROR };
    uint64_t words[most_argument_bytes / 8];
    size_t size = PyBytes_GET_SIZE(PyTuple_GET_ITEM(state, ARGUMENTS));
    memcpy(words, bytes_of<char>(state, ARGUMENTS), size);
    auto* pointer = bytes_of<Relocation>(state, RELOCATIONS);
    for (auto* end = pointer + PyBytes_GET_SIZE(PyTuple_GET_ITEM(state, RELOCATIONS)) / sizeof *pointer; pointer < end; pointer++) {
        Owned address{PySequence_GetItem(regions, pointer->region)};
        if (address) words[pointer->word] = PyLong_AsUnsignedLongLongMask(address) + pointer->offset;
        if (PyErr_Occurred()) return nullptr;
    }

    // CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END.
    void* extra[] = {reinterpret_cast<void*>(1), words, reinterpret_cast<void*>(2), &size, nullptr};
    const Launch& it = *bytes_of<Launch>(state, LAUNCH);
    int status;
    Py_BEGIN_ALLOW_THREADS;
    status = it.call(it.function, it.blocks, 1, 1, it.threads, 1, 1, it.shared_bytes, it.stream, nullptr, size ? extra : nullptr);
    Py_END_ALLOW_THREADS;
    return status ? PyObject_CallFunction(PyTuple_GET_ITEM(state, ON_ERROR), "i", status) : Py_NewRef(Py_None);
}

PyObject* is_context(PyObject* state, PyObject*) {
    struct Test {
        int (*get_current)(void**);
        void* context;
    } test = *bytes_of<Test>(state, 0);
    void* current;
    return PyBool_FromLong(test.get_current(&current) == 0 && current == test.context);
}

PyMethodDef launch_method = {"launch", launch, METH_O, nullptr};
PyMethodDef is_context_method = {"is_context", is_context, METH_NOARGS, nullptr};

PyObject* launcher(PyObject*, PyObject* state) { return PyCFunction_New(&launch_method, state); }
PyObject* context_test(PyObject*, PyObject* state) { return PyCFunction_New(&is_context_method, state); }
