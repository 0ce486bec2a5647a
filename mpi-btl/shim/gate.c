/* mca_btl_toroid.so. It links to no Open MPI, so that any can load it and hear that it is the wrong
 * one. For the right one it loads the rest of the shim, which lies beside it. */

#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>

#include "shim.h"

#include "host.h"

extern mca_btl_base_component_t mca_btl_toroid_component;

static bool fits_host(const char *own_path, const void *caller) {
    const char *version = host_symbol(caller, "opal_version_string");
    /* Where Open MPI's own BTLs are built in, the size of one tells how it was configured. */
    const void *sibling = host_symbol(caller, "mca_btl_self");
    const ElfW(Sym) *symbol = NULL;
    if (sibling) dladdr1(sibling, &(Dl_info){0}, (void **)&symbol, RTLD_DL_SYMENT);

    if (!is_own_series(version)) {
        fprintf(stderr, "toroid: %s was built for Open MPI " OWN_SERIES ", and this is %s: start the program with the "
                        "mpirun of the Open MPI that compiled it, after `make install` with that one on PATH\n",
                own_path, version ? version : "another");
        return false;
    }
    if (symbol && symbol->st_size != sizeof shim_module) {
        fprintf(stderr, "toroid: %s was built for an Open MPI whose BTL modules have %zu bytes, and this one's have "
                        "%zu, as happens when only one supports CUDA: run `make install` with this Open MPI's headers\n",
                own_path, sizeof shim_module, (size_t)symbol->st_size);
        return false;
    }
    return true;
}

static int load_shim(void) {
    Dl_info own;
    dladdr(&mca_btl_toroid_component, &own);
    if (!fits_host(own.dli_fname, __builtin_return_address(0))) return OPAL_ERR_NOT_AVAILABLE;
    void *shim = dlopen("$ORIGIN/toroid_shim.so", RTLD_NOW);
    int (*attach)(mca_btl_base_component_t *) = shim ? dlsym(shim, "toroid_shim_attach") : NULL;
    if (attach) return attach(&mca_btl_toroid_component);
    fprintf(stderr, "toroid: %s\n", dlerror());
    return OPAL_ERR_NOT_AVAILABLE;
}

mca_btl_base_component_t mca_btl_toroid_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("toroid"), .mca_register_component_params = load_shim},
};
