/* Toroid: one-sided transfers between the ranks of a job on a 3D torus.
 * Generated from capi/src by `make docs`. Every call is thread-safe. */

#ifndef TOROID_H
#define TOROID_H

#include <stddef.h>
#include <stdint.h>

// A timeout that never passes.
#define AM_FOREVER -1

// What a call that returns a rank gives for a null endpoint or a bad argument.
#define AM_NO_RANK 4294967295

// The most dimensions of a lattice.
#define AM_MAX_DIMS 5

// The most windows of a channel.
#define AM_MAX_WINDOWS 8

// Every fallible call returns one of these. A transfer that fails after it was accepted reports
// the code in its completion event instead, and changes no byte that it was not entitled to.
typedef enum am_status {
    AM_OK = 0,
    AM_ETIMEDOUT,
    // A null pointer, an unknown flag, a rank out of range, or registering unmapped memory.
    AM_EINVAL,
    // offset + len passes the buffer's end, or overflows.
    AM_EBOUNDS,
    // The id was never issued, or was unregistered.
    AM_ESTALE,
    // A write to a read-only buffer.
    AM_EACCESS,
    // A send was longer than the SBUF that took it. Both ends are told.
    AM_ETRUNCATED,
    AM_ENOMEM,
    // Past 2^20 outstanding operations, or unread events at a peer that is blocked.
    AM_EBUSY,
    AM_EPEERDEAD,
    // Failed links leave no route.
    AM_EUNREACHABLE,
    // The card or the operating system failed.
    AM_EDEVICE,
} am_status;

// The flags of am_register.
typedef enum am_register_flags {
    // Persistent: the target of am_put, the source of am_get.
    AM_PBUF = 1,
    // Used once: takes the next am_send, first registered first.
    AM_SBUF = 2,
    // With AM_PBUF: peers may only get.
    AM_READ_ONLY = 4,
} am_register_flags;

// The flags of a transfer.
typedef enum am_transfer_flags {
    // The initiator hears of a failure regardless.
    AM_NO_LOCAL_EVENT = 1,
    AM_NO_REMOTE_EVENT = 2,
} am_transfer_flags;

// What an am_event reports.
typedef enum am_event_kind {
    // Initiator: the bytes are in the target's buffer.
    AM_EVENT_PUT_DONE = 1,
    AM_EVENT_GET_DONE,
    AM_EVENT_SEND_DONE,
    // Target: a put or an atomic has landed, whole, in a PBUF.
    AM_EVENT_WRITTEN,
    // Target: a get has finished reading a PBUF.
    AM_EVENT_READ,
    // Target: a send has filled an SBUF, with `len` bytes.
    AM_EVENT_RECEIVED,
    // `peer` has died, or left without finalizing.
    AM_EVENT_PEER_DEAD,
    // Initiator: an atomic has been applied, and its old value has arrived.
    AM_EVENT_ATOMIC_DONE,
} am_event_kind;

// What am_atomic64 and am_atomic32 do to a word.
typedef enum am_atomic_op {
    // Wraps round, and so serves signed words too.
    AM_ATOMIC_ADD = 0,
    AM_ATOMIC_SWAP,
    // Stores `operand` if the word holds `expected`.
    AM_ATOMIC_COMPARE_SWAP,
    AM_ATOMIC_AND,
    AM_ATOMIC_OR,
    AM_ATOMIC_XOR,
} am_atomic_op;

// The type of the numbers in a reduction. None is also an am_op, so swapping the two is refused.
typedef enum am_type {
    AM_INT32 = 16,
    AM_UINT32,
    AM_INT64,
    AM_UINT64,
    AM_FLOAT,
    AM_DOUBLE,
} am_type;

// The operation of a reduction. The last three are bitwise, and for integers.
typedef enum am_op {
    AM_SUM = 0,
    AM_PRODUCT,
    AM_MIN,
    AM_MAX,
    AM_AND,
    AM_OR,
    AM_XOR,
} am_op;

// What an am_operation is.
typedef enum am_operation_kind {
    AM_OP_PUT = 0,
    AM_OP_GET,
    AM_OP_ATOMIC,
} am_operation_kind;

// How the bytes of a cudaMalloc pointer reach the card. Such a pointer works wherever a host
// pointer does, once the kernels that write it have ended.
typedef enum am_gpu_path {
    // The card is a model, and copies from device to device.
    AM_GPU_DEVICE_COPY = 1,
    // The card reads and writes the GPU as a PCIe peer.
    AM_GPU_PEER_DMA,
    // The library copies through pinned host memory.
    AM_GPU_STAGED,
} am_gpu_path;

// Transfers between the ranks' windows, started by streams or by running kernels. One stream, or
// one thread of one kernel, uses it at a time. The first transfer to fail, or a rank's death, fails
// it, which ends every wait on the GPU.
typedef struct am_channel am_channel;

// A rank's way into its job, with its own buffers, events and flush.
typedef struct am_endpoint am_endpoint;

// A planned exchange. From am_halo_wait to the next am_halo_start no neighbour writes the ghosts.
// From am_halo_start to am_halo_wait, leave the boundary unchanged and the ghosts unread.
typedef struct am_halo am_halo;

// Some ranks, numbered from 0, that make the same collective calls in the same order. If they do
// not, all get AM_EINVAL, except those that agree with a broadcast that has already returned at its
// root. Different teams' calls are independent.
typedef struct am_team am_team;

// What an endpoint's context on the card has done.
typedef struct am_counters {
    uint64_t doorbells;
    uint64_t register_reads;
    // Transfers started, the library's own messages included.
    uint64_t transfers;
    // The bytes in those transfers.
    uint64_t bytes;
    uint64_t events;
    uint64_t failures;
} am_counters;

// A buffer id: plain bytes that may be sent to any rank. It names its owner, and stops working for
// good once the buffer is unregistered.
typedef struct am_buf {
    uint64_t bits[2];
} am_buf;

// What pinning has cost a rank. All are 0 on a modelled card that pins nothing.
typedef struct am_pin_counters {
    // Transfers to memory that a peer pins on demand, which found it pinned.
    uint64_t hits;
    uint64_t misses;
    // Requests to a peer to move a firehose.
    uint64_t moves;
    // Times that the local side of a transfer was still pinned.
    uint64_t local_hits;
    uint64_t local_misses;
    // Idle pins undone to make room.
    uint64_t evictions;
    // Cached pins undone because their memory was unmapped or discarded.
    uint64_t invalidations;
    uint64_t pinned_bytes;
    uint64_t peak_bytes;
    uint64_t limit_bytes;
} am_pin_counters;

// One dimension of a strided transfer. Strides are in bytes.
typedef struct am_stride {
    uint32_t count;
    uint64_t local_stride;
    uint64_t remote_stride;
} am_stride;

// One block of a listed transfer, from the local pointer and from the remote offset.
typedef struct am_piece {
    uint64_t local_offset;
    uint64_t remote_offset;
    uint64_t len;
} am_piece;

// One transfer of am_batch, with the arguments of am_put, am_get or am_atomic64.
typedef struct am_operation {
    // An am_operation_kind.
    uint32_t kind;
    uint32_t flags;
    // For an atomic: its old value, or null.
    void *local;
    // For an atomic: 4 or 8.
    size_t len;
    struct am_buf buf;
    uint64_t offset;
    uint64_t tag;
    // For an atomic: an am_atomic_op, and its arguments.
    uint32_t op;
    uint64_t operand;
    uint64_t expected;
} am_operation;

// Something that happened to an endpoint.
typedef struct am_event {
    // An am_event_kind.
    uint32_t kind;
    // An am_status.
    int32_t status;
    // The rank at the other end.
    uint32_t peer;
    // The tag that the initiator gave.
    uint64_t tag;
    // The target's buffer; zero in AM_EVENT_SEND_DONE and AM_EVENT_PEER_DEAD.
    struct am_buf buf;
    uint64_t offset;
    uint64_t len;
} am_event;

// A field on a lattice that is shared out among all ranks. The first dimension is fastest in
// memory. The members from `open` on may be left zero.
typedef struct am_lattice {
    uint32_t dims;
    // The sites of the whole lattice.
    uint32_t extents[AM_MAX_DIMS];
    // The bytes at a site.
    size_t element;
    // The layers of ghosts on both sides of each dimension.
    uint32_t depth[AM_MAX_DIMS];
    // Not 0 where it does not wrap round. Ghosts beyond the ends are never written.
    uint32_t open[AM_MAX_DIMS];
    // Not 0 to exchange edges and corners as well as faces.
    uint32_t corners;
    // The ranks along each dimension, numbered with the first fastest. All 0 fits the torus.
    uint32_t ranks[AM_MAX_DIMS];
} am_lattice;

// One rank's part of a lattice: an array of its sites, with its ghosts round it.
typedef struct am_block {
    // Its sites, without ghosts.
    uint32_t extents[AM_MAX_DIMS];
    // Where its first site is in the lattice.
    uint32_t origin[AM_MAX_DIMS];
    // The bytes from one site to the next.
    size_t strides[AM_MAX_DIMS];
    // The byte offset of its first site.
    size_t first;
    // The length of the array.
    size_t bytes;
} am_block;

// A range of a plan's memory, and the rank that it goes to or comes from.
typedef struct am_face {
    uint32_t rank;
    uint64_t offset;
    uint64_t len;
} am_face;

// A range of device memory that a channel's transfers may touch.
typedef struct am_window {
    void *start;
    size_t len;
} am_window;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// A status code in a few words.
const char *am_strerror(int status);

// This thread's last failure in words: what, with which numbers, and how to mend it. A failure in
// an event counts. The text is valid until the thread's next failure.
const char *am_last_error(void);

// Joins the job that `toroid run`, mpirun, srun or am_run_threads started; started bare, a job of
// one. It waits for every rank. Each call gives a new endpoint: a rank's k-th talks to its peers'
// k-th.
int am_init(struct am_endpoint **ep);

// Waits for every rank to finalize, completes transfers, cancels sends that found no SBUF, and
// frees the endpoint's am_alloc memory. The endpoint is gone even if this fails.
int am_finalize(struct am_endpoint *ep);

// Runs a whole job as threads of this process, for unit tests: one thread for each node of the
// torus calls `rank_main(arg)`, and am_init there joins that job. `exit_status` receives the
// lowest rank's result that is not 0, or 0.
//
int am_run_threads(const uint32_t dims[3],
                   int (*rank_main)(void *arg),
                   void *arg,
                   int *exit_status);

// This process's rank. By default it is `index + K * (x + X * (y + Y * z))`, with K ranks a node;
// a map, several hosts or real cables place ranks otherwise.
uint32_t am_rank(const struct am_endpoint *ep);

// How many ranks the job has.
uint32_t am_size(const struct am_endpoint *ep);

// The extents of the torus in x, y and z.
//
void am_dims(const struct am_endpoint *ep, uint32_t dims[3]);

// The coordinates of a rank's node.
//
int am_coords(const struct am_endpoint *ep, uint32_t rank, uint32_t coords[3]);

// The rank that has the given index on the node at `coords`.
//
int am_rank_at(const struct am_endpoint *ep,
               const uint32_t coords[3],
               uint32_t index,
               uint32_t *rank);

// The rank `step` nodes away along `axis` (0 to 2), wrapping round, that has the caller's index
// within its node.
uint32_t am_neighbor(const struct am_endpoint *ep, uint32_t axis, int32_t step);

// Reads the counters from the card's registers.
int am_read_counters(const struct am_endpoint *ep, struct am_counters *counters);

// Zeroed, page-aligned memory on the fastest path. Any other memory works too.
int am_alloc(struct am_endpoint *ep, size_t len, void **ptr);

// Frees memory from this endpoint's am_alloc, which is no longer registered or in a transfer. A
// null pointer is no error.
int am_free(struct am_endpoint *ep, void *ptr);

// Exposes any range, at any alignment. It must stay mapped until am_unregister returns, or an
// SBUF's event is delivered; after that no peer touches it.
int am_register(struct am_endpoint *ep, void *addr, size_t len, uint32_t flags, struct am_buf *buf);

// Ends a registration, or withdraws an SBUF that no send has used.
int am_unregister(struct am_endpoint *ep, struct am_buf buf);

// Reads the counters of the budget that this endpoint shares with the rank's others.
int am_read_pin_counters(const struct am_endpoint *ep, struct am_pin_counters *counters);

// Writes `len` bytes at `offset` in a PBUF. Puts to one peer land, and raise their events, in the
// order posted.
//
// No transfer waits for a peer, and each finishes while both sides compute. Any length works.
// Local memory needs no registration, and is the caller's again at the completion event, at
// am_flush, or once the target has seen its event. A bad local pointer is undefined.
int am_put(struct am_endpoint *ep,
           const void *src,
           size_t len,
           struct am_buf dst,
           uint64_t offset,
           uint64_t tag,
           uint32_t flags);

// Reads `len` bytes from `offset` in a PBUF. It sees the earlier puts to that peer.
int am_get(struct am_endpoint *ep,
           void *dst,
           size_t len,
           struct am_buf src,
           uint64_t offset,
           uint64_t tag,
           uint32_t flags);

// Writes `len` bytes into the oldest SBUF of `rank`. Sends to one peer arrive in order, after the
// earlier puts. A send waits at the sender for an SBUF without holding up puts or gets.
int am_send(struct am_endpoint *ep,
            const void *src,
            size_t len,
            uint32_t rank,
            uint64_t tag,
            uint32_t flags);

// Returns when all earlier transfers are complete, with the first failure since the last flush.
int am_flush(struct am_endpoint *ep);

// The same for the transfers to one rank, or AM_ETIMEDOUT.
int am_flush_rank(struct am_endpoint *ep, uint32_t rank, int64_t timeout_ns);

// Applies an am_atomic_op to the word at `offset` in a PBUF, indivisibly among all ranks' atomics.
// Unless `old` is null, it holds the word's old value at AM_EVENT_ATOMIC_DONE or am_flush.
//
// It keeps its place among the puts to that peer, and raises AM_EVENT_WRITTEN there. A word whose
// address is not a multiple of its size fails with AM_EINVAL.
int am_atomic64(struct am_endpoint *ep,
                uint32_t op,
                uint64_t operand,
                uint64_t expected,
                uint64_t *old,
                struct am_buf dst,
                uint64_t offset,
                uint64_t tag,
                uint32_t flags);

// The same for a 32-bit word.
int am_atomic32(struct am_endpoint *ep,
                uint32_t op,
                uint32_t operand,
                uint32_t expected,
                uint32_t *old,
                struct am_buf dst,
                uint64_t offset,
                uint64_t tag,
                uint32_t flags);

// An am_put of blocks of `block` bytes in `dims` nested loops, the innermost first. It is one
// transfer, with one event at each end, whose `len` is the bytes of all its blocks. The local
// blocks lie in one range of mapped memory.
int am_put_strided(struct am_endpoint *ep,
                   const void *src,
                   size_t block,
                   const struct am_stride *strides,
                   size_t dims,
                   struct am_buf dst,
                   uint64_t offset,
                   uint64_t tag,
                   uint32_t flags);

// The same for am_get.
int am_get_strided(struct am_endpoint *ep,
                   void *dst,
                   size_t block,
                   const struct am_stride *strides,
                   size_t dims,
                   struct am_buf src,
                   uint64_t offset,
                   uint64_t tag,
                   uint32_t flags);

// Like am_put_strided, for a list of up to 16,384 blocks.
int am_put_pieces(struct am_endpoint *ep,
                  const void *src,
                  const struct am_piece *pieces,
                  size_t count,
                  struct am_buf dst,
                  uint64_t offset,
                  uint64_t tag,
                  uint32_t flags);

// The same for am_get.
int am_get_pieces(struct am_endpoint *ep,
                  void *dst,
                  const struct am_piece *pieces,
                  size_t count,
                  struct am_buf src,
                  uint64_t offset,
                  uint64_t tag,
                  uint32_t flags);

// Posts operations, for any ranks, as if one by one, but behind one doorbell. It stops at the
// first that is refused. Unless `posted` is null, it receives how many were posted.
int am_batch(struct am_endpoint *ep,
             const struct am_operation *operations,
             size_t count,
             size_t *posted);

// AM_OK with an event, or AM_ETIMEDOUT. A timeout of 0 polls. No event is ever dropped.
int am_wait_event(struct am_endpoint *ep, struct am_event *event, int64_t timeout_ns);

// A descriptor for poll or epoll that becomes readable when there is an event. Then call
// am_wait_event with a timeout of 0 until AM_ETIMEDOUT, which clears it. Never read or close it.
int am_event_fd(struct am_endpoint *ep, int *fd);

// Waits for every rank. Collectives raise no events, consume none, and do not wait for transfers.
int am_barrier(struct am_endpoint *ep);

// Fills `all` with `len_each` bytes from every rank, in rank order. `mine` may lie inside `all`.
int am_allgather(struct am_endpoint *ep, const void *mine, void *all, size_t len_each);

// The team of all ranks, in rank order, on which am_barrier and am_allgather run. It belongs to
// the endpoint. Null if `ep` is.
const struct am_team *am_world(const struct am_endpoint *ep);

// Makes a team of the members of `team` that give the same `color`, numbered by `key` and then by
// their old numbers. It is collective.
int am_team_split(const struct am_team *team, uint32_t color, int32_t key, struct am_team **part);

// Frees a team from am_team_split, before or after am_finalize. It is not collective, and a null
// pointer is no error.
void am_team_free(struct am_team *team);

// The caller's number in the team.
uint32_t am_team_index(const struct am_team *team);

// How many members it has.
uint32_t am_team_size(const struct am_team *team);

// The rank of a member.
uint32_t am_team_rank_of(const struct am_team *team, uint32_t member);

// am_barrier on a team.
int am_team_barrier(const struct am_team *team);

// The first half of a barrier, which does not wait. The card does the rest meanwhile.
int am_barrier_notify(const struct am_team *team);

// The second half: waits until every member has done the first.
int am_barrier_wait(const struct am_team *team);

// Replaces each member's `len` bytes by those of member `root`. It may return before other members
// have called it.
int am_broadcast(const struct am_team *team, void *data, size_t len, uint32_t root);

// Reduces `count` numbers of an am_type by an am_op over the team, element by element. The bits are
// the same at every member and in every run. `output` may be `input`.
int am_allreduce(const struct am_team *team,
                 const void *input,
                 void *output,
                 size_t count,
                 uint32_t number_type,
                 uint32_t op);

// The same, with the result at member `root` alone. The others' `output` is ignored.
int am_reduce(const struct am_team *team,
              const void *input,
              void *output,
              size_t count,
              uint32_t number_type,
              uint32_t op,
              uint32_t root);

// am_allgather on a team.
int am_team_allgather(const struct am_team *team, const void *mine, void *all, size_t len_each);

// Block j of the `input` of member i becomes block i of the `output` of member j. Blocks have
// `len_each` bytes, and the two ranges must not overlap.
int am_alltoall(const struct am_team *team, const void *input, void *output, size_t len_each);

// The caller's block. A lattice that does not divide is refused, and am_last_error then gives
// shapes that would.
int am_lattice_block(const struct am_endpoint *ep,
                     const struct am_lattice *lattice,
                     struct am_block *block);

// Plans the halo exchange of `field`: the start of the caller's array of `block.bytes`, ghosts
// included, which outlives the plan. Every rank calls it, with the same lattice. Memory from
// am_alloc is fastest.
int am_halo_create(struct am_endpoint *ep,
                   const struct am_lattice *lattice,
                   void *field,
                   struct am_halo **halo);

// The same for faces that the program packs itself, anywhere in `len` bytes of `memory`. What a
// rank sends to another fills, in order, what that one receives from it.
int am_halo_from_faces(struct am_endpoint *ep,
                       void *memory,
                       size_t len,
                       const struct am_face *sends,
                       size_t send_count,
                       const struct am_face *receives,
                       size_t receive_count,
                       struct am_halo **halo);

// Says that the ghosts are no longer being read, so that a neighbour need not wait for this rank's
// am_halo_start. It is optional.
int am_halo_release(struct am_halo *halo);

// Releases the ghosts, and sends the boundary to each neighbour as soon as that has released its
// own. It does not wait.
int am_halo_start(struct am_halo *halo);

// Waits until the ghosts are filled and the boundary may be written again.
int am_halo_wait(struct am_halo *halo);

// Frees a plan, before or after am_finalize. It is not collective, and a null pointer is no error.
void am_halo_free(struct am_halo *halo);

// The am_gpu_path that this endpoint takes to `device_pointer`. Unless `why` is null, it receives
// the path and the reason in words, cut to `why_len` bytes with the final zero.
int am_gpu_query(struct am_endpoint *ep,
                 const void *device_pointer,
                 uint32_t *path,
                 char *why,
                 size_t why_len);

// Every rank calls it with as many windows, in the same order as its calls of am_init. They are on
// one GPU, and outlive the channel.
int am_channel_open(const struct am_window *windows, size_t count, struct am_channel **channel);

// Waits for the GPU's work, for the channel's transfers, and for every rank to call it. The channel
// is gone even if this fails.
int am_channel_close(struct am_channel *channel);

// The `am_device *` that the calls of toroid_device.cuh take. Null if `channel` is.
void *am_channel_device(const struct am_channel *channel);

// The failure that has ended the channel, or AM_OK.
int am_channel_status(const struct am_channel *channel);

// Queues on a cudaStream_t a put from one of this rank's windows to `offset` in one of `rank`'s. It
// starts when the stream's earlier work has ended, and the later work starts when it has landed.
// The host waits only when it is over 32 such calls ahead. CUDA_MODULE_LOADING must be set.
int am_stream_put(struct am_channel *channel,
                  void *stream,
                  const void *src,
                  size_t len,
                  uint32_t rank,
                  uint32_t window,
                  uint64_t offset,
                  uint64_t tag);

// Queues a get into one of this rank's windows, in the same way.
int am_stream_get(struct am_channel *channel,
                  void *stream,
                  void *dst,
                  size_t len,
                  uint32_t rank,
                  uint32_t window,
                  uint64_t offset);

// Holds a stream's later work until the next `count` puts from `rank` have landed.
int am_stream_wait(struct am_channel *channel, void *stream, uint32_t rank, uint64_t count);

// Begins a block of computing whose time depends on `count` parameters (at most 8), such as the
// sizes of its loops. `toroid trace --fit` predicts it at other sizes. Blocks may nest, and may
// communicate. It needs no endpoint, so MPI and QMP programs may call it too, and it does nothing
// unless the job is traced.
int am_trace_begin(const char *name, const double *parameters, size_t count);

// Ends the innermost block.
void am_trace_end(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TOROID_H */
