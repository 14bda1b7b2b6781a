/* The one handler that XLA calls for every kernel. An attribute of the call names the plan, so no
 * address is written into a compiled program, which JAX may keep longer than this process.
 */

#include <sched.h>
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
int ac_register(int64_t key, Run *run, const char *const *failures, const char *plan,
                size_t bytes) {
    if (find(key)) return 1;
    Entry *entry = malloc(sizeof *entry + bytes);
    if (!entry) return 0;
    *entry = (Entry){*bucket_of(key), key, run, failures};
    memcpy(entry->plan, plan, bytes);
    *bucket_of(key) = entry;
    return 1;
}

/* One parallel loop. The caller takes shares too, so it never waits for a helper to be scheduled;
 * a helper that comes late finds none left, which is why this may outlive the loop. */
typedef struct {
    void (*body)(void *);
    void *data;
    int members;
    atomic_int taken, done, holders;
} Loop;

typedef struct {
    const XLA_FFI_CallFrame *frame;
    int available, members, member;
} Place;
static _Thread_local Place here;

static int succeeded(XLA_FFI_Error *error) {
    XLA_FFI_Error_Destroy_Args args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, NULL, error};
    if (error) here.frame->api->XLA_FFI_Error_Destroy(&args);
    return !error;
}

static int available(void) {
    if (here.frame && !here.available) {
        int64_t count;
        XLA_FFI_ThreadPool_NumThreads_Args args = {
            XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, NULL, here.frame->ctx, &count,
        };
        int known = succeeded(here.frame->api->XLA_FFI_ThreadPool_NumThreads(&args));
        here.available = known ? count : 1;
    }
    return here.available > 1 ? here.available : 1;
}

static int members(void) { return here.members; }
static int member(void) { return here.member; }

static void take_shares(Loop *loop) {
    Place before = here;
    for (int share; (share = loop->taken++) < loop->members; loop->done++) {
        here = (Place){NULL, 1, loop->members, share};
        loop->body(loop->data);
    }
    here = before;
}

static void let_go(Loop *loop) {
    if (!--loop->holders) free(loop);
}

static void help(void *loop) {
    take_shares(loop);
    let_go(loop);
}

static void parallel(void (*body)(void *), void *data, unsigned count) {
    Loop *loop = count > 1 && here.frame ? malloc(sizeof *loop) : NULL;
    if (!loop) {
        take_shares(&(Loop){body, data, 1, 0, 0, 1});
        return;
    }
    *loop = (Loop){body, data, count, 0, 0, count};
    XLA_FFI_ThreadPool_Schedule_Args args = {
        XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, NULL, here.frame->ctx, help, loop,
    };
    for (unsigned helper = 1; helper < count; helper++) {
        if (!succeeded(here.frame->api->XLA_FFI_ThreadPool_Schedule(&args))) loop->holders--;
    }
    take_shares(loop);
    while (loop->done < loop->members) sched_yield();
    let_go(loop);
}

const AcThreads ac_xla_threads = {parallel, available, members, member};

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
    here = (Place){frame, 0, 1, 0};
    int status = entry->run(entry->plan, tensors);
    here.frame = NULL;
    return status ? failure(frame, entry->failures[status]) : NULL;
}
