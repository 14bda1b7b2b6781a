// Runs the calls on standard input, and writes each one's status and outputs to standard output.
// Every tensor and the workspace is an allocation of its exact size, so that a sanitizer sees any
// overrun. Outputs and workspace start as NaN, so that reading them too early shows.
#include <fenv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t workspace_of(int kernel, const int64_t *sizes);
int call(int kernel, const int64_t *sizes, void **tensors, const int64_t *bytes, void *workspace,
         size_t room);

enum { MOST = 256, FLOATING_POINT_MODE_CHANGED = -1 };

static void receive(void *to, size_t bytes) {
    if (bytes && fread(to, bytes, 1, stdin) != 1) exit(0);
}

static void *poisoned(size_t bytes) { return memset(malloc(bytes ? bytes : 1), 0xFF, bytes); }

static int mode_is_default(void) {
    volatile float least = 1e-45f;
    return fegetround() == FE_TONEAREST && least * 2 != 0;
}

int main(void) {
    for (;;) {
        struct { int64_t kernel, sizes, inputs, outputs; } head;
        int64_t sizes[MOST], bytes[MOST];
        void *tensors[MOST];
        receive(&head, sizeof head);
        int64_t count = head.inputs + head.outputs;
        receive(sizes, head.sizes * sizeof *sizes);
        receive(bytes, count * sizeof *bytes);
        for (int n = 0; n < count; n++) {
            tensors[n] = poisoned(bytes[n]);
            if (n < head.inputs) receive(tensors[n], bytes[n]);
        }
        size_t room = workspace_of(head.kernel, sizes);
        void *workspace = poisoned(room);
        int64_t status = call(head.kernel, sizes, tensors, bytes, workspace, room);
        if (!mode_is_default()) status = FLOATING_POINT_MODE_CHANGED;
        fwrite(&status, sizeof status, 1, stdout);
        for (int n = 0; n < count; n++) {
            if (n >= head.inputs) fwrite(tensors[n], 1, bytes[n], stdout);
            free(tensors[n]);
        }
        free(workspace);
        fflush(stdout);
    }
}
