/* Adapts Open MPI's structs to libtoroid's transport. It is built once for each Open MPI. */

#include "opal_config.h"

#include "opal/datatype/opal_convertor.h"
#include "toroid_btl.h"

#if OPAL_MAJOR_VERSION == 4 && OPAL_MINOR_VERSION == 1
#include "abi_4_1.h"
#elif OPAL_MAJOR_VERSION == 5 && OPAL_MINOR_VERSION == 0
#include "abi_5_0.h"
#else
#error "the Toroid BTL is written for Open MPI 4.1 and 5.0"
#endif

/* An endpoint is only a rank, plus one so that it is not null. */
static inline struct mca_btl_base_endpoint_t *endpoint_of(uint32_t rank) { return (void *)((uintptr_t)rank + 1); }
static inline uint32_t rank_of(const struct mca_btl_base_endpoint_t *endpoint) { return (uintptr_t)endpoint - 1; }

#define SHIM_EAGER_LIMIT ((64 << 10) + 64)

#pragma GCC visibility push(hidden)
extern mca_btl_base_module_t shim_module;
extern const toroid_btl_upcalls shim_upcalls;
/* Null unless the module is open. */
extern toroid_btl *shim_transport;
extern size_t shim_rdma_threshold;

int shim_finalize(mca_btl_base_module_t *module);
_Noreturn void shim_fail(const char *message);
#pragma GCC visibility pop
