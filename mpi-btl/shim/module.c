/* The module: each of Open MPI's calls, turned into the transport's. */

#include <stdlib.h>
#include <string.h>

#include "shim.h"

#include "opal/class/opal_bitmap.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/proc.h"

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;

struct mca_btl_base_registration_handle_t {
    toroid_btl_region region;
};

/* The first segment is in `bytes`. A second one is in the program's memory. */
typedef struct {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segments[2];
    endpoint_t *endpoint;
    char bytes[];
} fragment_t;

/* The arguments of a transfer's callback. */
typedef struct {
    mca_btl_base_rdma_completion_fn_t callback;
    endpoint_t *endpoint;
    void *local_address;
    handle_t *local_handle;
    void *context, *data;
    bool is_allocated;
} transfer_t;

/* For memory that only this rank's own transfers will touch, which needs no registration. */
static handle_t unregistered;

static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory) shim_fail("out of memory");
    return memory;
}

static int add_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs, endpoint_t **endpoints,
                     opal_bitmap_t *reachable) {
    for (size_t i = 0; i < count; i++) {
        opal_process_name_t name = procs[i]->proc_name;
        bool in_job = name.jobid == OPAL_PROC_MY_NAME.jobid && name.vpid < toroid_btl_size(shim_transport);
        endpoints[i] = in_job ? endpoint_of(name.vpid) : NULL;
        if (in_job && reachable) opal_bitmap_set_bit(reachable, i);
    }
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *module, size_t count, opal_proc_t **procs, endpoint_t **endpoints) {
    return OPAL_SUCCESS;
}

/* Null has ob1 keep the request until an earlier fragment's callback. */
static mca_btl_base_descriptor_t *new_fragment(mca_btl_base_module_t *module, endpoint_t *endpoint, uint8_t order,
                                               size_t size, uint32_t flags) {
    if (toroid_btl_is_congested(shim_transport, rank_of(endpoint))) return NULL;
    fragment_t *fragment = allocate(sizeof *fragment + size);
    fragment->descriptor = (mca_btl_base_descriptor_t){
        .des_segments = fragment->segments, .des_segment_count = 1, .des_flags = flags, .order = MCA_BTL_NO_ORDER};
    fragment->segments[0] = (mca_btl_base_segment_t){.seg_addr.pval = fragment->bytes, .seg_len = size};
    fragment->endpoint = endpoint;
    return &fragment->descriptor;
}

static int free_fragment(mca_btl_base_module_t *module, mca_btl_base_descriptor_t *descriptor) {
    free(descriptor);
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *prepare_source(mca_btl_base_module_t *module, endpoint_t *endpoint,
                                                 opal_convertor_t *convertor, uint8_t order, size_t reserve,
                                                 size_t *size, uint32_t flags) {
    bool in_place = abi_is_in_place(convertor) && reserve <= TOROID_BTL_MAX_HEADER;
    fragment_t *fragment = (fragment_t *)new_fragment(module, endpoint, order, reserve + (in_place ? 0 : *size), flags);
    if (!fragment) return NULL;
    if (in_place) {
        opal_convertor_get_current_pointer(convertor, &fragment->segments[1].seg_addr.pval);
        fragment->segments[1].seg_len = *size;
        fragment->descriptor.des_segment_count = 2;
    } else {
        struct iovec room = {fragment->bytes + reserve, *size};
        uint32_t pieces = 1;
        if (opal_convertor_pack(convertor, &room, &pieces, size) < 0) shim_fail("Open MPI cannot pack a message");
        fragment->segments[0].seg_len = reserve + *size;
    }
    return &fragment->descriptor;
}

static void retire(fragment_t *fragment, bool call_back) {
    mca_btl_base_descriptor_t *descriptor = &fragment->descriptor;
    bool owned = descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (call_back && descriptor->des_cbfunc) descriptor->des_cbfunc(&shim_module, fragment->endpoint, descriptor, OPAL_SUCCESS);
    if (owned) free(fragment);
}

static int send_fragment(mca_btl_base_module_t *module, endpoint_t *endpoint, mca_btl_base_descriptor_t *descriptor,
                         mca_btl_base_tag_t tag) {
    const mca_btl_base_segment_t *header = descriptor->des_segments, *body = header + descriptor->des_segment_count - 1;
    bool always = descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK;
    if (!toroid_btl_send(shim_transport, rank_of(endpoint), tag, header->seg_addr.pval,
                         header == body ? 0 : header->seg_len, body->seg_addr.pval, body->seg_len, descriptor))
        return OPAL_SUCCESS;
    retire((fragment_t *)descriptor, always);
    return !always; /* 1: it has left, and there is no callback. */
}

static __attribute__((noinline)) int decline(endpoint_t *endpoint, size_t size, uint32_t flags,
                                             mca_btl_base_descriptor_t **descriptor) {
    if (descriptor) *descriptor = new_fragment(&shim_module, endpoint, MCA_BTL_NO_ORDER, size, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}

static int send_immediate(mca_btl_base_module_t *module, endpoint_t *endpoint, opal_convertor_t *convertor, void *header,
                          size_t header_size, size_t size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
                          mca_btl_base_descriptor_t **descriptor) {
    if (OPAL_LIKELY(size == 0 || abi_is_in_place(convertor))) {
        void *body = NULL;
        if (size) opal_convertor_get_current_pointer(convertor, &body);
        bool has_left = OPAL_LIKELY(header_size == TOROID_BTL_MATCH_HEADER)
                            ? toroid_btl_send_match(shim_transport, rank_of(endpoint), tag, header, body, size)
                            : toroid_btl_send(shim_transport, rank_of(endpoint), tag, header, header_size, body, size, NULL);
        if (OPAL_LIKELY(has_left)) return OPAL_SUCCESS;
    }
    return decline(endpoint, header_size + size, flags, descriptor);
}

static bool is_worth_a_get(endpoint_t *endpoint, size_t size) {
    if (shim_rdma_threshold || endpoint == MCA_BTL_ENDPOINT_ANY) return size >= shim_rdma_threshold;
    return toroid_btl_prefers_get(shim_transport, rank_of(endpoint), size);
}

#if OPAL_CUDA_GDR_SUPPORT
#define ON_GPU MCA_BTL_REG_FLAG_CUDA_GPU_MEM
#else
#define ON_GPU 0
#endif

static handle_t *register_memory(mca_btl_base_module_t *module, endpoint_t *endpoint, void *start, size_t size,
                                 uint32_t flags) {
    /* Fragments of GPU memory would each be copied through the host, so any get is worth it. */
    bool on_gpu = flags & ON_GPU;
    flags &= ~ON_GPU;
    /* ob1 asks for both writes where it is about to get, in case the get is refused. None ever is. */
    if (flags == (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE) || !(flags & ~MCA_BTL_REG_FLAG_LOCAL_WRITE))
        return &unregistered;
    /* Only ob1's senders ask for reading alone, and without it they send fragments. */
    bool writable = flags != MCA_BTL_REG_FLAG_REMOTE_READ;
    handle_t handle;
    if (!writable && !on_gpu && !is_worth_a_get(endpoint, size)) return NULL;
    /* A window always asks for every access, though it may lie over constants that are only read. */
    if (!toroid_btl_register(shim_transport, start, size, writable, &handle.region) &&
        !(flags == MCA_BTL_REG_FLAG_ACCESS_ANY && toroid_btl_register(shim_transport, start, size, false, &handle.region)))
        return NULL;
    return memcpy(allocate(sizeof handle), &handle, sizeof handle);
}

static int deregister_memory(mca_btl_base_module_t *module, handle_t *handle) {
    if (handle == &unregistered) return OPAL_SUCCESS;
    if (shim_transport) toroid_btl_unregister(shim_transport, &handle->region);
    free(handle);
    return OPAL_SUCCESS;
}

static transfer_t *ticket_for(transfer_t *transfer) {
    if (!transfer->callback) return NULL;
    return transfer->is_allocated ? memcpy(allocate(sizeof *transfer), transfer, sizeof *transfer) : transfer;
}

/* Every transfer's call has the same arguments for its callback, and these name them once. */
#define COMPLETION int flags, int order, mca_btl_base_rdma_completion_fn_t callback, void *context, void *data
#define REMOTE_AND_TICKET(ends_later)            \
    (toroid_btl_region *)remote_handle, address, \
        ticket_for(&(transfer_t){callback, endpoint, local, local_handle, context, data, ends_later})

static int put(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t address, handle_t *local_handle,
               handle_t *remote_handle, size_t size, COMPLETION) {
    toroid_btl_put(shim_transport, local, size, REMOTE_AND_TICKET(true));
    return OPAL_SUCCESS;
}

static int get(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t address, handle_t *local_handle,
               handle_t *remote_handle, size_t size, COMPLETION) {
    toroid_btl_get(shim_transport, local, size, REMOTE_AND_TICKET(true));
    return OPAL_SUCCESS;
}

/* osc/rdma does any other atomic under the window's lock. */
static bool suits_the_card(uint64_t address, int flags) {
    return !(flags & MCA_BTL_ATOMIC_FLAG_FLOAT) && !(address & (flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 3 : 7));
}

static int fetch_and_update(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t address,
                            handle_t *local_handle, handle_t *remote_handle, mca_btl_base_atomic_op_t op,
                            uint64_t operand, COMPLETION) {
    toroid_btl_operation operation;
    switch (op) {
    case MCA_BTL_ATOMIC_ADD: operation = TOROID_BTL_ADD; break;
    case MCA_BTL_ATOMIC_AND: operation = TOROID_BTL_AND; break;
    case MCA_BTL_ATOMIC_OR: operation = TOROID_BTL_OR; break;
    case MCA_BTL_ATOMIC_XOR: operation = TOROID_BTL_XOR; break;
    case MCA_BTL_ATOMIC_SWAP: operation = TOROID_BTL_SWAP; break;
    default: return OPAL_ERR_NOT_SUPPORTED;
    }
    if (!suits_the_card(address, flags)) return OPAL_ERR_NOT_SUPPORTED;
    toroid_btl_atomic(shim_transport, operation, operand, 0, flags & MCA_BTL_ATOMIC_FLAG_32BIT, local,
                      REMOTE_AND_TICKET(!local));
    return OPAL_SUCCESS;
}

static int update(mca_btl_base_module_t *module, endpoint_t *endpoint, uint64_t address, handle_t *remote_handle,
                  mca_btl_base_atomic_op_t op, uint64_t operand, COMPLETION) {
    return fetch_and_update(module, endpoint, NULL, address, NULL, remote_handle, op, operand, flags, order, callback,
                            context, data);
}

static int compare_and_swap(mca_btl_base_module_t *module, endpoint_t *endpoint, void *local, uint64_t address,
                            handle_t *local_handle, handle_t *remote_handle, uint64_t expected, uint64_t value, COMPLETION) {
    if (!suits_the_card(address, flags)) return OPAL_ERR_NOT_SUPPORTED;
    toroid_btl_atomic(shim_transport, TOROID_BTL_COMPARE_SWAP, value, expected, flags & MCA_BTL_ATOMIC_FLAG_32BIT, local,
                      REMOTE_AND_TICKET(!local));
    return OPAL_SUCCESS;
}

static int flush(mca_btl_base_module_t *module, endpoint_t *endpoint) {
    toroid_btl_flush(shim_transport);
    return OPAL_SUCCESS;
}

static void received(uint32_t sender, uint8_t tag, const void *bytes, size_t size) {
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)bytes, .seg_len = size};
    abi_deliver(&shim_module, endpoint_of(sender), tag, &segment);
}

static void sent(void *ticket) { retire(ticket, true); }

static void completed(void *ticket) {
    transfer_t done = *(transfer_t *)ticket;
    if (done.is_allocated) free(ticket);
    done.callback(&shim_module, done.endpoint, done.local_address, done.local_handle, done.context, done.data, OPAL_SUCCESS);
}

const toroid_btl_upcalls shim_upcalls = {.received = received, .sent = sent, .completed = completed, .fail = shim_fail};

mca_btl_base_module_t shim_module = {
    .btl_eager_limit = SHIM_EAGER_LIMIT,
    .btl_rndv_eager_limit = 32 << 10,
    .btl_max_send_size = (32 << 10) + 32,
    /* A message beyond this goes as a pipeline of puts, so that only part of it is pinned at a time. */
    .btl_min_rdma_pipeline_size = 256 << 20,
    .btl_rdma_pipeline_frag_size = 16 << 20,
    .btl_rdma_pipeline_send_length = 32 << 10,
    /* Below Open MPI's BTL for a rank's messages to itself. */
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH - 1,
    .btl_latency = 1,
    .btl_bandwidth = 28000,
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS |
                 MCA_BTL_FLAGS_RDMA_FLUSH | ABI_FLAGS,
    .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR |
                        MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
                        MCA_BTL_ATOMIC_SUPPORTS_32BIT,
    .btl_registration_handle_size = sizeof(handle_t),
    .btl_get_local_registration_threshold = SIZE_MAX,
    .btl_put_local_registration_threshold = SIZE_MAX,

    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = shim_finalize,
    .btl_alloc = new_fragment,
    .btl_free = free_fragment,
    .btl_prepare_src = prepare_source,
    .btl_send = send_fragment,
    .btl_sendi = send_immediate,
    .btl_register_mem = register_memory,
    .btl_deregister_mem = deregister_memory,
    .btl_put = put,
    .btl_get = get,
    .btl_atomic_op = update,
    .btl_atomic_fop = fetch_and_update,
    .btl_atomic_cswap = compare_and_swap,
    .btl_flush = flush,
    .btl_dump = mca_btl_base_dump,
};
