/* The little that we use of Python's stable ABI and of NumPy's, declared here so that a C compiler
 * is all that a user needs: many systems ship Python without its headers.
 */

typedef struct Object {
    char counts[OBJECT_BYTES - sizeof(void *)];
    struct Object *type;
} Object;

typedef struct {
    const char *name;
    Object *(*function)(Object *self, Object *const *args, intptr_t count);
    int flags;
    const char *doc;
} Method;
enum { METH_FASTCALL = 0x80 };

extern Object PyFloat_Type, PyLong_Type, PyTuple_Type, _Py_NoneStruct;
void Py_IncRef(Object *), Py_DecRef(Object *), PyErr_Clear(void), PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void), *PyCapsule_GetPointer(Object *, const char *);
Object *PyCapsule_New(void *, const char *, void (*)(Object *));
Object *PyCFunction_NewEx(Method *, Object *, Object *);
Object *PyDict_GetItem(Object *, Object *), *PyLong_FromLong(long);
Object *PyTuple_New(intptr_t), *PyTuple_GetItem(Object *, intptr_t);
int PyTuple_SetItem(Object *, intptr_t, Object *);
int PyBytes_AsStringAndSize(Object *, char **, intptr_t *);
intptr_t PyTuple_Size(Object *), PyDict_Size(Object *);
long long PyLong_AsLongLongAndOverflow(Object *, int *);
double PyFloat_AsDouble(Object *);

typedef struct {
    Object head, *scalar_type;
    char kind, letter, byte_order, flags;
    int number;
} Dtype;

typedef struct {
    Object head;
    char *data;
    int rank;
    intptr_t *shape, *strides;
    Object *base;
    Dtype *dtype;
    int flags;
} Array;
enum { CONTIGUOUS = 0x1, ALIGNED = 0x100, WRITEABLE = 0x400 };

typedef struct {
    char name[127];
    uint8_t version;
    void *context;
    void *(*malloc)(void *context, size_t bytes);
    void *(*calloc)(void *context, size_t count, size_t each);
    void *(*realloc)(void *context, void *data, size_t bytes);
    void (*free)(void *context, void *data, size_t bytes);
} Allocator;

static struct {
    Object *array_type;
    Dtype *(*dtype_of_number)(int);
    Object *(*new_array)(Object *type, Dtype *, int rank, const intptr_t *shape,
                         const intptr_t *strides, void *data, int flags, Object *parent);
    Object *(*swap_allocator)(Object *);
} numpy;

/* NumPy never moves an entry of its table. */
static void import_numpy(Object *capsule) {
    void **table = PyCapsule_GetPointer(capsule, NULL);
    numpy.array_type = table[2];                       /* PyArray_Type */
    *(void **)&numpy.dtype_of_number = table[45];      /* PyArray_DescrFromType */
    *(void **)&numpy.new_array = table[94];            /* PyArray_NewFromDescr */
    *(void **)&numpy.swap_allocator = table[304];      /* PyDataMem_SetHandler */
}
