// A jax.ffi handler that does nothing but tell XLA its version when asked.
#include <stdbool.h>

#include "xla/ffi/api/c_api.h"

XLA_FFI_Error *empty(XLA_FFI_CallFrame *frame) {
    if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
        metadata->api_version.major_version = XLA_FFI_API_MAJOR;
        metadata->api_version.minor_version = XLA_FFI_API_MINOR;
        metadata->traits = 0;
    }
    return 0;
}
