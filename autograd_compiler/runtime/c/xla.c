/* The one handler that XLA calls for every kernel. An attribute of the call names the plan, so no
 * address is written into a compiled program, which JAX may keep longer than this process.
 */

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

typedef int Run(const void *plan, void **tensors);

typedef struct Entry {
    struct Entry *next;
    int64_t key;
    Run *run;
    const char *const *failures; /* what to say, by status */
    int64_t plan[];
} Entry;

enum { BUCKETS = 256 };
static Entry *_Atomic buckets[BUCKETS];

static Entry *_Atomic *bucket_of(int64_t key) { return buckets + (uint64_t)key % BUCKETS; }

static const Entry *find(int64_t key) {
    const Entry *entry = *bucket_of(key);
    while (entry && entry->key != key) entry = entry->next;
    return entry;
}

/* Called with the GIL held, so by one thread at a time. Returns 0 if there is no memory. */
int ac_register(int64_t key, Run *run, const char *const *failures, const char *plan, size_t bytes) {
    if (find(key)) return 1;
    Entry *entry = malloc(sizeof *entry + bytes);
    if (!entry) return 0;
    *entry = (Entry){*bucket_of(key), key, run, failures};
    memcpy(entry->plan, plan, bytes);
    *bucket_of(key) = entry;
    return 1;
}

static XLA_FFI_Error *failure(const XLA_FFI_CallFrame *frame, const char *message) {
    XLA_FFI_Error_Create_Args args = {
        XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, XLA_FFI_Error_Code_INVALID_ARGUMENT,
    };
    return frame->api->XLA_FFI_Error_Create(&args);
}

XLA_FFI_Error *ac_handler(XLA_FFI_CallFrame *frame) {
    XLA_FFI_Extension_Base *query = frame->extension_start;
    if (query && query->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)query)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){
            XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR,
        };
        metadata->traits = 0;
        return NULL;
    }
    const Entry *entry = find(*(int64_t *)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value);
    if (!entry) return failure(frame, "this kernel was not traced in this process");
    int64_t inputs = frame->args.size, outputs = frame->rets.size;
    void *tensors[inputs + outputs];
    for (int64_t i = 0; i < inputs + outputs; i++) {
        XLA_FFI_Buffer *buffer = i < inputs ? frame->args.args[i] : frame->rets.rets[i - inputs];
        tensors[i] = buffer->data;
    }
    int status = entry->run(entry->plan, tensors);
    return status ? failure(frame, entry->failures[status]) : NULL;
}
