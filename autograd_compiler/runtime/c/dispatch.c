/* One call from Python to a kernel: finds the plan that the arguments fit, allocates the results,
 * and runs the kernel without the GIL. Whatever fits no plan goes back to Python, which converts
 * it, explains what is wrong with it, or makes a plan for it.
 *
 * pool.h and python.h come before this text. plans.py writes the structures below.
 */

enum { ARRAY, NUMBER, ABSENT, SIZE, ADDRESS };
enum { NO_PLAN = -1, OK = 0, NO_MEMORY = 4 };

/* What one argument must be, or what one result is. */
typedef struct {
    intptr_t kind, type_number, element_bytes;
    intptr_t amount; /* an array's bytes, or a size's value */
    intptr_t rank, shape[];
} Slot;

typedef struct {
    intptr_t bytes; /* of this plan: the next one follows */
    int (*entry)(const int64_t *sizes, void **tensors, void *workspace, size_t bytes);
    size_t (*workspace_size)(const int64_t *sizes); /* it follows the number of threads */
    intptr_t inputs, outputs, size_count;
    int64_t sizes[]; /* then a slot for each input and size keyword, then for each output */
} Plan;

typedef union {
    float single;
    double twice;
} Real;

static Object *allocator_capsule;

static const Slot *first_slot(const Plan *plan) {
    return (const Slot *)(plan->sizes + plan->size_count);
}

static const Slot *next_slot(const Slot *slot) { return (const Slot *)(slot->shape + slot->rank); }

static int run(const Plan *plan, void **tensors) {
    size_t bytes = plan->workspace_size(plan->sizes);
    void *workspace = bytes ? pool_take(bytes, 1) : NULL;
    if (bytes && !workspace) return NO_MEMORY;
    int status = plan->entry(plan->sizes, tensors, workspace, bytes);
    pool_give(workspace);
    return status;
}

/* For results that XLA allocated. They are often fresh from the system, and one huge page faults in
 * several times faster than the small ones that it stands for. The plan has no size keywords. */
int ac_run_into_foreign(const Plan *plan, void **tensors) {
    const Slot *slot = first_slot(plan);
    for (intptr_t i = 0; i < plan->inputs + plan->outputs; i++, slot = next_slot(slot)) {
        if (i >= plan->inputs) ask_for_huge_pages(tensors[i], (size_t)slot->amount);
    }
    return run(plan, tensors);
}

/* The array's data, if it is what the slot describes and has these flags too. */
static void *data_of(Object *value, const Slot *slot, int flags) {
    const Array *array = (const Array *)value;
    flags |= CONTIGUOUS | ALIGNED;
    if (value->type != numpy.array_type || array->rank != slot->rank) return NULL;
    for (int axis = 0; axis < array->rank; axis++) {
        if (array->shape[axis] != slot->shape[axis]) return NULL;
    }
    int same_type = array->dtype->number == slot->type_number && array->dtype->byte_order == '=';
    return same_type && (array->flags & flags) == flags ? array->data : NULL;
}

/* Whether `value`, which is NULL if it was left out, fits. If so, `*data` is for the kernel. */
static int accept(Object *value, const Slot *slot, void **data, Real *real) {
    int overflow = 0;
    double number = 1; /* what a scalar output's gradient defaults to */
    if (!value != (slot->kind == ABSENT)) return 0;
    if (slot->kind == ARRAY) return (*data = data_of(value, slot, 0)) != NULL;
    if (value && value->type == &PyLong_Type) {
        long long integer = PyLong_AsLongLongAndOverflow(value, &overflow);
        *data = (void *)(intptr_t)integer;
        if (slot->kind == SIZE) return !overflow && integer == slot->amount;
        if (slot->kind == ADDRESS) return 1;
        number = (double)integer;
    } else if (value) {
        if (slot->kind != NUMBER || value->type != &PyFloat_Type) return 0;
        number = PyFloat_AsDouble(value);
    }
    if (slot->element_bytes == sizeof(float)) real->single = (float)number;
    else real->twice = number;
    *data = real;
    return !overflow;
}

static int overlap(const char *a, intptr_t a_bytes, const char *b, intptr_t b_bytes) {
    return a_bytes && b_bytes && a < b + b_bytes && b < a + a_bytes;
}

static int run_unlocked(const Plan *plan, void **tensors) {
    void *thread = PyEval_SaveThread();
    int status = run(plan, tensors);
    PyEval_RestoreThread(thread);
    return status;
}

static Object *results_or_status(Object *results, int status) {
    if (status == OK) return results;
    Py_DecRef(results);
    return PyLong_FromLong(status);
}

static Object *run_into_new(const Plan *plan, const Slot *slot, void **tensors) {
    Object *results = plan->outputs == 1 ? NULL : PyTuple_New(plan->outputs);
    Object *usual_allocator = numpy.swap_allocator(allocator_capsule);
    int status = usual_allocator && (results || plan->outputs == 1) ? OK : NO_MEMORY;
    for (intptr_t i = 0; i < plan->outputs && status == OK; i++, slot = next_slot(slot)) {
        Object *array = numpy.new_array(numpy.array_type, numpy.dtype_of_number(slot->type_number),
                                        slot->rank, slot->shape, NULL, NULL, 0, NULL);
        if (!array) status = NO_MEMORY;
        else tensors[plan->inputs + i] = ((Array *)array)->data;
        if (plan->outputs == 1) results = array;
        else PyTuple_SetItem(results, i, array);
    }
    if (status != OK) PyErr_Clear();
    Py_DecRef(numpy.swap_allocator(usual_allocator));
    Py_DecRef(usual_allocator);
    return results_or_status(results, status == OK ? run_unlocked(plan, tensors) : status);
}

/* An array of `out` that overlaps an input is computed elsewhere, and copied when all is done. */
static Object *run_into(Object *out, const Plan *plan, const Slot *slot, void **tensors) {
    intptr_t count = plan->outputs, bytes[count + 1];
    void *wanted[count + 1], **used = tensors + plan->inputs;
    if (count != 1 && (out->type != &PyTuple_Type || PyTuple_Size(out) != count)) {
        return PyLong_FromLong(NO_PLAN);
    }
    for (intptr_t i = 0; i < count; i++, slot = next_slot(slot)) {
        used[i] = wanted[i] = data_of(count == 1 ? out : PyTuple_GetItem(out, i), slot, WRITEABLE);
        bytes[i] = slot->amount;
        int fits = wanted[i] != NULL;
        for (intptr_t j = 0; j < i; j++) fits &= !overlap(wanted[i], bytes[i], wanted[j], bytes[j]);
        if (!fits) return PyLong_FromLong(NO_PLAN);
    }
    int status = OK;
    for (intptr_t i = 0; i < count; i++) {
        const Slot *input = first_slot(plan);
        for (intptr_t j = 0; j < plan->inputs && used[i] == wanted[i]; j++) {
            if (overlap(wanted[i], bytes[i], tensors[j], input->amount)) {
                if (!(used[i] = pool_take((size_t)bytes[i], 1))) status = NO_MEMORY;
            }
            input = next_slot(input);
        }
    }
    if (status == OK) status = run_unlocked(plan, tensors);
    for (intptr_t i = 0; i < count; i++) {
        if (used[i] == wanted[i]) continue;
        if (status == OK) memcpy(wanted[i], used[i], (size_t)bytes[i]);
        pool_give(used[i]);
    }
    Py_IncRef(out);
    return results_or_status(out, status);
}

/* dispatch(plans, keywords, args, kwargs) gives the results, or an int if there are none.
 * `keywords` names the inputs, then the sizes, then `out`. */
static Object *dispatch(Object *self, Object *const *given, intptr_t given_count) {
    (void)self, (void)given_count;
    Object *keywords = given[1], *args = given[2], *kwargs = given[3];
    intptr_t slots = PyTuple_Size(keywords) - 1, positional = PyTuple_Size(args);
    intptr_t unclaimed = PyDict_Size(kwargs), plans_bytes;
    Object *values[slots + 1];
    for (intptr_t i = 0; i <= slots; i++) {
        values[i] = i < positional ? PyTuple_GetItem(args, i) : NULL;
        if (!values[i] && unclaimed) {
            values[i] = PyDict_GetItem(kwargs, PyTuple_GetItem(keywords, i));
            unclaimed -= values[i] != NULL;
        }
    }
    char *plans;
    if (PyBytes_AsStringAndSize(given[0], &plans, &plans_bytes)) return NULL;
    for (char *at = plans; !unclaimed && at < plans + plans_bytes; at += ((Plan *)at)->bytes) {
        const Plan *plan = (const Plan *)at;
        const Slot *slot = first_slot(plan);
        void *tensors[slots + plan->outputs + 1];
        Real reals[slots + 1];
        intptr_t i = 0;
        for (; i < slots && accept(values[i], slot, tensors + i, reals + i); i++) {
            slot = next_slot(slot);
        }
        if (i < slots || positional > plan->inputs) continue;
        Object *out = values[slots];
        if (!out || out == &_Py_NoneStruct) return run_into_new(plan, slot, tensors);
        return run_into(out, plan, slot, tensors);
    }
    return PyLong_FromLong(NO_PLAN);
}

/* Results own their data like any array's, but NumPy gets it from the pool and returns it there. */

static void *array_malloc(void *context, size_t bytes) {
    (void)context;
    return pool_take(bytes, 0);
}

static void array_free(void *context, void *data, size_t bytes) {
    (void)context, (void)bytes;
    pool_give(data);
}

static void *array_calloc(void *context, size_t count, size_t each) {
    void *data = each && count > SIZE_MAX / each ? NULL : array_malloc(context, count * each);
    return data ? memset(data, 0, count * each) : NULL;
}

static void *array_realloc(void *context, void *old, size_t bytes) {
    void *data = array_malloc(context, bytes);
    if (data && old) {
        memcpy(data, old, bytes < block_of(old)->bytes ? bytes : block_of(old)->bytes);
        pool_give(old);
    }
    return data;
}

/* Returns `dispatch` as a Python function. */
Object *ac_start(Object *numpy_table) {
    static Allocator allocator = {
        "autograd_compiler", 1, NULL, array_malloc, array_calloc, array_realloc, array_free,
    };
    static Method method = {"dispatch", dispatch, METH_FASTCALL, NULL};
    if (!allocator_capsule) {
        import_numpy(numpy_table);
        pthread_atfork(pool_lock, pool_unlock, pool_unlock);
        allocator_capsule = PyCapsule_New(&allocator, "mem_handler", NULL);
    }
    return allocator_capsule ? PyCFunction_NewEx(&method, NULL, NULL) : NULL;
}
