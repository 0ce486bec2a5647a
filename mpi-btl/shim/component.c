/* The component: its parameters, and its start and end. */

#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

#include "opal/mca/base/mca_base_pvar.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/proc.h"

toroid_btl *shim_transport;
size_t shim_rdma_threshold;
static bool report;

void shim_fail(const char *message) {
    fprintf(stderr, "toroid: rank %u: %s\n", OPAL_PROC_MY_NAME.vpid, message);
    exit(EXIT_FAILURE);
}

static int read_card_bytes(const struct mca_base_pvar_t *variable, void *value, void *object) {
    *(unsigned long long *)value = shim_transport ? toroid_btl_card_bytes(shim_transport) : 0;
    return OPAL_SUCCESS;
}

static mca_btl_base_module_t **initialize(int *count, bool progress_threads, bool mpi_threads) {
    mca_btl_base_module_t **modules = malloc(sizeof *modules);
    if (!modules) shim_fail("out of memory");
    size_t eager = shim_module.btl_eager_limit, piece = shim_module.btl_max_send_size;
    /* Neither argument tells of threads: 4.1 always sets the first, and a session never sets the second. */
    shim_transport = toroid_btl_open(OPAL_PROC_MY_NAME.vpid, eager > piece ? eager : piece, &opal_uses_threads, &shim_upcalls);
    bool spans_hosts = toroid_btl_size(shim_transport) > opal_process_info.num_local_peers + 1u;
    if (spans_hosts && eager == SHIM_EAGER_LIMIT) shim_module.btl_eager_limit = toroid_btl_max_message(shim_transport);
    /* Rings to other hosts are often full, and ob1 would copy each message that has to wait. */
    if (spans_hosts) shim_module.btl_flags |= MCA_BTL_FLAGS_SEND_INPLACE;
    /* With no atomics on offer, osc/rdma leaves windows to osc/pt2pt. */
    if (spans_hosts && !ABI_WINDOWS_MAY_SPAN_HOSTS)
        shim_module.btl_flags &= ~(MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS);
    modules[0] = &shim_module;
    *count = 1;
    return modules;
}

static int progress(void) { return shim_transport ? toroid_btl_progress(shim_transport) : 0; }

int shim_finalize(mca_btl_base_module_t *module) {
    toroid_btl *closing = shim_transport;
    shim_transport = NULL;
    if (!closing) return OPAL_SUCCESS;
    if (report)
        fprintf(stderr, "toroid: rank %u: the card carried %llu bytes\n", OPAL_PROC_MY_NAME.vpid,
                (unsigned long long)toroid_btl_card_bytes(closing));
    toroid_btl_close(closing);
    return OPAL_SUCCESS;
}

/* The gate calls it, to finish its component and register the parameters. */
int toroid_shim_attach(mca_btl_base_component_t *gate) {
    mca_base_component_t *component = &gate->btl_version;
    gate->btl_init = initialize;
    gate->btl_progress = progress;
    mca_base_component_var_register(
        component, "rdma_threshold",
        "Contiguous messages of at least this many bytes are registered, and the receiver gets them. Shorter ones "
        "above btl_toroid_eager_limit go through the eager rings in pieces of btl_toroid_max_send_size. With 0, it is "
        "384 KiB between modelled cards on one host on the direct fabric, and otherwise the eager limit",
        MCA_BASE_VAR_TYPE_SIZE_T, NULL, 0, 0, OPAL_INFO_LVL_4, MCA_BASE_VAR_SCOPE_READONLY, &shim_rdma_threshold);
    mca_base_component_var_register(
        component, "report", "Print in MPI_Finalize how many bytes each rank's card has carried for MPI",
        MCA_BASE_VAR_TYPE_BOOL, NULL, 0, 0, OPAL_INFO_LVL_2, MCA_BASE_VAR_SCOPE_READONLY, &report);
    mca_base_component_pvar_register(
        component, "card_bytes", "The bytes in the transfers that this rank has started, as its card counts them",
        OPAL_INFO_LVL_2, MCA_BASE_PVAR_CLASS_COUNTER, MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, NULL,
        MCA_BASE_VAR_BIND_NO_OBJECT, MCA_BASE_PVAR_FLAG_READONLY | MCA_BASE_PVAR_FLAG_CONTINUOUS, read_card_bytes, NULL,
        NULL, NULL);
    shim_module.btl_component = gate;
    return mca_btl_base_param_register(component, &shim_module);
}
