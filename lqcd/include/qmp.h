/* QMP, USQCD's message-passing interface, on Toroid. Link with -lqmp.
 *
 * A call without a QMP_comm_t acts on the default communicator, and has a QMP_comm_ twin that takes
 * one. A call that fails says why on stderr and in QMP_get_error_string(NULL), and returns a
 * status, a null pointer or -1. */

#ifndef _QMP_H
#define _QMP_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int QMP_bool_t;
#define QMP_FALSE ((QMP_bool_t)0)
#define QMP_TRUE ((QMP_bool_t)1)

typedef enum QMP_status {
    QMP_SUCCESS = 0,
    QMP_ERROR = 0x1001, QMP_NOT_INITED, QMP_RTENV_ERR, QMP_CPUINFO_ERR, QMP_NODEINFO_ERR,
    QMP_NOMEM_ERR, QMP_MEMSIZE_ERR, QMP_HOSTNAME_ERR, QMP_INITSVC_ERR, QMP_TOPOLOGY_EXISTS,
    QMP_CH_TIMEOUT, QMP_NOTSUPPORTED, QMP_SVC_BUSY, QMP_BAD_MESSAGE, QMP_INVALID_ARG,
    QMP_INVALID_TOPOLOGY, QMP_NONEIGHBOR_INFO, QMP_MEMSIZE_TOOBIG, QMP_BAD_MEMORY, QMP_NO_PORTS,
    QMP_NODE_OUTRANGE, QMP_CHDEF_ERR, QMP_MEMUSED_ERR, QMP_INVALID_OP, QMP_TIMEOUT,
    QMP_MAX_STATUS
} QMP_status_t;

typedef enum QMP_ictype { QMP_SWITCH = 0, QMP_GRID = 1, QMP_MESH = 1, QMP_FATTREE = 2 } QMP_ictype_t;

typedef enum QMP_thread_level {
    QMP_THREAD_SINGLE, QMP_THREAD_FUNNELED, QMP_THREAD_SERIALIZED, QMP_THREAD_MULTIPLE
} QMP_thread_level_t;

typedef enum QMP_clear_to_send {
    QMP_CTS_DISABLED = -1, QMP_CTS_NOT_READY = 0, QMP_CTS_READY = 1
} QMP_clear_to_send_t;

#define QMP_ALIGN_ANY 0
#define QMP_ALIGN_DEFAULT 64
#define QMP_MEM_NONCACHE 0x01
#define QMP_MEM_COMMS 0x02
#define QMP_MEM_FAST 0x04
#define QMP_MEM_DEFAULT (QMP_MEM_COMMS | QMP_MEM_FAST)
#define _QMP_UNUSED_ARGUMENT(x) ((void)(x))

typedef struct QMP_comm_struct *QMP_comm_t;
typedef struct QMP_mem_struct QMP_mem_t;
typedef struct QMP_msgmem_struct *QMP_msgmem_t;
typedef struct QMP_msghandle_struct *QMP_msghandle_t;
typedef void (*QMP_binary_func)(void *inout, void *in);

/* Start and end. Every thread level is provided as asked. The -qmp-* arguments are removed. */
QMP_status_t QMP_init_msg_passing(int *argc, char ***argv, QMP_thread_level_t required, QMP_thread_level_t *provided);
QMP_bool_t QMP_is_initialized(void);
void QMP_finalize_msg_passing(void);
void QMP_abort(int exit_status);
void QMP_abort_string(int exit_status, char *message);

/* The machine. It is a QMP_MESH, and has allocated dimensions, only under -qmp-geom. */
QMP_ictype_t QMP_get_msg_passing_type(void);
int QMP_get_allocated_number_of_dimensions(void);
const int *QMP_get_allocated_dimensions(void);
const int *QMP_get_allocated_coordinates(void);
int QMP_get_number_of_jobs(void);
int QMP_get_job_number(void);
int QMP_get_number_of_job_geometry_dimensions(void);
const int *QMP_get_job_geometry(void);
int QMP_io_node(int node);
int QMP_master_io_node(void);

/* Communicators. A negative colour joins none, and gets a null one. */
QMP_comm_t QMP_comm_get_allocated(void);
QMP_comm_t QMP_comm_get_job(void);
QMP_comm_t QMP_comm_get_default(void);
QMP_status_t QMP_comm_set_allocated(QMP_comm_t comm);
QMP_status_t QMP_comm_set_job(QMP_comm_t comm);
QMP_status_t QMP_comm_set_default(QMP_comm_t comm);
QMP_status_t QMP_comm_split(QMP_comm_t comm, int color, int key, QMP_comm_t *part);
QMP_status_t QMP_comm_free(QMP_comm_t comm);
int QMP_comm_get_number_of_colors(QMP_comm_t comm);
int QMP_comm_get_color(QMP_comm_t comm);
int QMP_comm_get_key(QMP_comm_t comm);
/* No MPI communicator is underneath: gives NULL and QMP_NOTSUPPORTED. */
QMP_status_t QMP_get_hidden_comm(QMP_comm_t comm, void **hidden);

int QMP_get_number_of_nodes(void);
int QMP_get_node_number(void);
QMP_bool_t QMP_is_primary_node(void);
int QMP_comm_get_number_of_nodes(QMP_comm_t comm);
int QMP_comm_get_node_number(QMP_comm_t comm);
QMP_bool_t QMP_comm_is_primary_node(QMP_comm_t comm);

/* The logical torus. `map` lists the axes from the fastest to the slowest; by default 0, 1, 2... */
QMP_status_t QMP_declare_logical_topology(const int dims[], int ndim);
QMP_status_t QMP_declare_logical_topology_map(const int dims[], int ndim, const int map[], int nmap);
QMP_bool_t QMP_logical_topology_is_declared(void);
int QMP_get_logical_number_of_dimensions(void);
const int *QMP_get_logical_dimensions(void);
const int *QMP_get_logical_coordinates(void);
int *QMP_get_logical_coordinates_from(int node); /* the caller frees it */
void QMP_get_logical_coordinates_from2(int coords[], int node);
int QMP_get_node_number_from(const int coords[]);
QMP_status_t QMP_comm_declare_logical_topology(QMP_comm_t comm, const int dims[], int ndim);
QMP_status_t QMP_comm_declare_logical_topology_map(QMP_comm_t comm, const int dims[], int ndim, const int map[], int nmap);
QMP_bool_t QMP_comm_logical_topology_is_declared(QMP_comm_t comm);
int QMP_comm_get_logical_number_of_dimensions(QMP_comm_t comm);
const int *QMP_comm_get_logical_dimensions(QMP_comm_t comm);
const int *QMP_comm_get_logical_coordinates(QMP_comm_t comm);
int *QMP_comm_get_logical_coordinates_from(QMP_comm_t comm, int node);
void QMP_comm_get_logical_coordinates_from2(QMP_comm_t comm, int coords[], int node);
int QMP_comm_get_node_number_from(QMP_comm_t comm, const int coords[]);

/* Divides a lattice among the nodes, declaring a topology if there is none. */
QMP_status_t QMP_layout_grid(const int lattice[], int ndim);
const int *QMP_get_subgrid_dimensions(void);
int QMP_get_number_of_subgrid_sites(void);

/* Memory that a message reaches in one copy, whatever the flags. It is not cleared. */
QMP_mem_t *QMP_allocate_memory(size_t nbytes);
QMP_mem_t *QMP_allocate_aligned_memory(size_t nbytes, size_t alignment, int flags);
void *QMP_get_memory_pointer(QMP_mem_t *mem);
void QMP_free_memory(QMP_mem_t *mem);

/* Where a message's bytes lie, in any memory. Strides count bytes; `blocklen` and `index` count
 * elements. */
QMP_msgmem_t QMP_declare_msgmem(const void *base, size_t nbytes);
QMP_msgmem_t QMP_declare_strided_msgmem(void *base, size_t blksize, int nblocks, ptrdiff_t stride);
QMP_msgmem_t QMP_declare_strided_array_msgmem(void *base[], size_t blksize[], int nblocks[], ptrdiff_t stride[], int count);
QMP_msgmem_t QMP_declare_indexed_msgmem(void *base, int blocklen[], int index[], int elemsize, int count);
void QMP_free_msgmem(QMP_msgmem_t mem);

/* Messages. Sends and receives match in the order started; a relative send matches the relative
 * receive from the opposite direction. `priority` is ignored. */
QMP_msghandle_t QMP_declare_send_to(QMP_msgmem_t mem, int node, int priority);
QMP_msghandle_t QMP_declare_receive_from(QMP_msgmem_t mem, int node, int priority);
QMP_msghandle_t QMP_declare_send_relative(QMP_msgmem_t mem, int axis, int dir, int priority);
QMP_msghandle_t QMP_declare_receive_relative(QMP_msgmem_t mem, int axis, int dir, int priority);
QMP_msghandle_t QMP_comm_declare_send_to(QMP_comm_t comm, QMP_msgmem_t mem, int node, int priority);
QMP_msghandle_t QMP_comm_declare_receive_from(QMP_comm_t comm, QMP_msgmem_t mem, int node, int priority);
QMP_msghandle_t QMP_comm_declare_send_relative(QMP_comm_t comm, QMP_msgmem_t mem, int axis, int dir, int priority);
QMP_msghandle_t QMP_comm_declare_receive_relative(QMP_comm_t comm, QMP_msgmem_t mem, int axis, int dir, int priority);
/* The new handle takes over the given ones, and frees them with itself. */
QMP_msghandle_t QMP_declare_multiple(QMP_msghandle_t handles[], int count);
QMP_msghandle_t QMP_declare_send_recv_pairs(QMP_msghandle_t handles[], int count);
QMP_status_t QMP_change_address(QMP_msghandle_t handle, void *base);
QMP_status_t QMP_change_address_multiple(QMP_msghandle_t handle, void *bases[], int count);
/* A hint that is not needed: starting a receive clears its sender. */
QMP_status_t QMP_clear_to_send(QMP_msghandle_t handle, QMP_clear_to_send_t state);
QMP_status_t QMP_start(QMP_msghandle_t handle);
QMP_status_t QMP_wait(QMP_msghandle_t handle);
QMP_status_t QMP_wait_all(QMP_msghandle_t handles[], int count);
QMP_bool_t QMP_is_complete(QMP_msghandle_t handle);
/* Waits first, if the handle is under way. */
void QMP_free_msghandle(QMP_msghandle_t handle);

/* Collectives. Every node gets the same bits, in every run. Node 0 is the root of a broadcast. */
QMP_status_t QMP_barrier(void);
QMP_status_t QMP_broadcast(void *buffer, size_t nbytes);
QMP_status_t QMP_sum_int(int *value);
QMP_status_t QMP_sum_uint64_t(uint64_t *value);
QMP_status_t QMP_sum_float(float *value);
QMP_status_t QMP_sum_double(double *value);
QMP_status_t QMP_sum_long_double(long double *value);
QMP_status_t QMP_sum_double_extended(double *value); /* adds as long double */
QMP_status_t QMP_sum_float_array(float values[], int count);
QMP_status_t QMP_sum_double_array(double values[], int count);
QMP_status_t QMP_sum_long_double_array(long double values[], int count);
QMP_status_t QMP_max_float(float *value);
QMP_status_t QMP_max_double(double *value);
QMP_status_t QMP_min_float(float *value);
QMP_status_t QMP_min_double(double *value);
QMP_status_t QMP_xor_ulong(unsigned long *value);
QMP_status_t QMP_binary_reduction(void *buffer, size_t nbytes, QMP_binary_func combine);
QMP_status_t QMP_comm_barrier(QMP_comm_t comm);
QMP_status_t QMP_comm_broadcast(QMP_comm_t comm, void *buffer, size_t nbytes);
QMP_status_t QMP_comm_sum_int(QMP_comm_t comm, int *value);
QMP_status_t QMP_comm_sum_uint64_t(QMP_comm_t comm, uint64_t *value);
QMP_status_t QMP_comm_sum_float(QMP_comm_t comm, float *value);
QMP_status_t QMP_comm_sum_double(QMP_comm_t comm, double *value);
QMP_status_t QMP_comm_sum_long_double(QMP_comm_t comm, long double *value);
QMP_status_t QMP_comm_sum_double_extended(QMP_comm_t comm, double *value);
QMP_status_t QMP_comm_sum_float_array(QMP_comm_t comm, float values[], int count);
QMP_status_t QMP_comm_sum_double_array(QMP_comm_t comm, double values[], int count);
QMP_status_t QMP_comm_sum_long_double_array(QMP_comm_t comm, long double values[], int count);
QMP_status_t QMP_comm_max_float(QMP_comm_t comm, float *value);
QMP_status_t QMP_comm_max_double(QMP_comm_t comm, double *value);
QMP_status_t QMP_comm_min_float(QMP_comm_t comm, float *value);
QMP_status_t QMP_comm_min_double(QMP_comm_t comm, double *value);
QMP_status_t QMP_comm_xor_ulong(QMP_comm_t comm, unsigned long *value);
QMP_status_t QMP_comm_binary_reduction(QMP_comm_t comm, void *buffer, size_t nbytes, QMP_binary_func combine);
QMP_status_t QMP_comm_alltoall(QMP_comm_t comm, char *received, char *sent, int nbytes_each);

/* Errors: a handle's, or with NULL this thread's last. */
const char *QMP_error_string(QMP_status_t status);
QMP_status_t QMP_get_error_number(QMP_msghandle_t handle);
const char *QMP_get_error_string(QMP_msghandle_t handle);

/* Each prints one line that names the node. QMP_error prints on stderr. */
int QMP_printf(const char *format, ...);
int QMP_fprintf(FILE *stream, const char *format, ...);
int QMP_info(const char *format, ...);
int QMP_error(const char *format, ...);

/* Both return the level before. Above profiling level 0, the time in starts, waits and collectives
 * is added up. */
int QMP_verbose(int level);
int QMP_profcontrol(int level);
double QMP_time(void);
double QMP_get_total_qmp_time(void);
void QMP_reset_total_qmp_time(void);

/* The version of the interface. */
const char *QMP_version_str(void);
int QMP_version_int(void);

#ifdef __cplusplus
}
#endif

#endif
