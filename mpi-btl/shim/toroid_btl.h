/* What libtoroid offers the BTL's shims. It is private to them, and changes with any release.
 * Generated from mpi-btl/src/ffi.rs by `make docs`. */

#ifndef TOROID_BTL_H
#define TOROID_BTL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The longest header that a message may have before its body.
#define TOROID_BTL_MAX_HEADER 256

// The length of the header on most of ob1's messages.
#define TOROID_BTL_MATCH_HEADER 14

// What an atomic does.
typedef enum toroid_btl_operation {
    TOROID_BTL_ADD,
    TOROID_BTL_AND,
    TOROID_BTL_OR,
    TOROID_BTL_XOR,
    TOROID_BTL_SWAP,
    TOROID_BTL_COMPARE_SWAP,
} toroid_btl_operation;

// One rank's end of the BTL.
typedef struct toroid_btl toroid_btl;

// What the transport calls. A ticket is whatever pointer the operation was given.
typedef struct toroid_btl_upcalls {
    void (*received)(uint32_t sender, uint8_t tag, const void *bytes, size_t len);
    void (*sent)(void *ticket);
    void (*completed)(void *ticket);
    void (*fail)(const char *message);
} toroid_btl_upcalls;

// Registered memory, as bytes that any rank can use.
typedef struct toroid_btl_region {
    uint64_t words[3];
} toroid_btl_region;

// Joins the job as the given rank of Open MPI's, and waits for every rank to.
struct toroid_btl *toroid_btl_open(uint32_t rank,
                                   size_t max_message,
                                   bool *threaded,
                                   const struct toroid_btl_upcalls *upcalls);

// Waits for every rank to close, and frees the transport.
void toroid_btl_close(struct toroid_btl *btl);

// How many ranks it reaches.
uint32_t toroid_btl_size(const struct toroid_btl *btl);

// The longest message, which may be more than it was opened for.
size_t toroid_btl_max_message(const struct toroid_btl *btl);

// The bytes in the transfers that this rank has started, read from the card's registers.
uint64_t toroid_btl_card_bytes(const struct toroid_btl *btl);

// Makes the upcalls that are due, and returns how many.
int toroid_btl_progress(const struct toroid_btl *btl);

// Returns whether the message has left. If it has not, it is dropped when `ticket` is null, and
// otherwise waits, with its bytes in use, until `sent` is called.
bool toroid_btl_send(const struct toroid_btl *btl,
                     uint32_t rank,
                     uint8_t tag,
                     const void *header,
                     size_t header_len,
                     const void *body,
                     size_t body_len,
                     void *ticket);

// `toroid_btl_send` for the commonest messages: with such a header, and no ticket.
bool toroid_btl_send_match(const struct toroid_btl *btl,
                           uint32_t rank,
                           uint8_t tag,
                           const void *header,
                           const void *body,
                           size_t body_len);

// Whether further messages to `rank` should be kept until `sent` has been called.
bool toroid_btl_is_congested(const struct toroid_btl *btl, uint32_t rank);

// Whether `rank` should get a contiguous message of `len` bytes that is not eager.
bool toroid_btl_prefers_get(const struct toroid_btl *btl, uint32_t rank, size_t len);

// Lets peers reach memory. Returns false if it cannot be registered.
bool toroid_btl_register(const struct toroid_btl *btl,
                         void *start,
                         size_t len,
                         bool writable,
                         struct toroid_btl_region *region);

// Ends a registration.
void toroid_btl_unregister(const struct toroid_btl *btl, const struct toroid_btl_region *region);

// Writes to `address` in a region. Unless `ticket` is null, `completed` is called for it.
void toroid_btl_put(const struct toroid_btl *btl,
                    const void *start,
                    size_t len,
                    const struct toroid_btl_region *region,
                    uint64_t address,
                    void *ticket);

// Reads from `address` in a region, as `toroid_btl_put` writes.
void toroid_btl_get(const struct toroid_btl *btl,
                    void *start,
                    size_t len,
                    const struct toroid_btl_region *region,
                    uint64_t address,
                    void *ticket);

// Updates a word of 64 bits, or of 32 if `narrow`, and fetches its old value unless `old` is null.
// One that fetches is complete, and `completed` has been called, when this returns.
// Open MPI 4.1 gives no region for a window that this process has mapped.
void toroid_btl_atomic(const struct toroid_btl *btl,
                       enum toroid_btl_operation operation,
                       uint64_t operand,
                       uint64_t expected,
                       bool narrow,
                       void *old,
                       const struct toroid_btl_region *region,
                       uint64_t address,
                       void *ticket);

// Completes every put, get and atomic so far, and makes their upcalls.
void toroid_btl_flush(const struct toroid_btl *btl);

#endif  /* TOROID_BTL_H */
