/*
 * Ringweir: thousands of credit-gated channels over one link, in fixed memory.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * A node owns the memory. Each of its cores belongs to one thread, and does its I/O in
 * ringweir_poll(). A link joins two cores, and carries named one-way channels of records. A core
 * writes channels through a partition, and reads them through a gate. docs/c.md is the manual.
 *
 * These rules hold for every function:
 *
 * Status   0 is success. Above 0 is "not now": nothing was done, so poll and try again. Below 0 is
 *          an error, which ringweir_error_message() explains. An output is written only on success.
 * Handles  Each is a number, and never 0. One that is 0, freed, of another kind or of another core
 *          is RINGWEIR_ERR_HANDLE.
 * Threads  A function that takes a core works only on the thread that made that core, apart from
 *          ringweir_wake(). All others work on any thread. None may be called by a signal handler.
 * Structs  Pass a struct's sizeof with it, and zero one that you fill in. Later versions add fields
 *          at the end, and add constants.
 * Text     It is UTF-8, and ends with a NUL. Release a `char **` output with free().
 * Pointers NULL is RINGWEIR_ERR_USAGE unless it is said to be allowed. No function keeps a pointer.
 */

#ifndef RINGWEIR_H
#define RINGWEIR_H

/* Written by scripts/c-header from capi/src. Do not edit. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Calls skip the PLT where the compiler can, since some are made for every record. */
#if defined(__has_attribute)
#if __has_attribute(noplt)
#define RINGWEIR_API __attribute__((noplt))
#endif
#endif
#ifndef RINGWEIR_API
#define RINGWEIR_API
#endif

/**
 * In place of a timeout or a limit in nanoseconds: none. Any other negative time counts as 0.
 */
#define RINGWEIR_FOREVER -1

/**
 * How a call, a channel or a link ended. Go by the sign for a value that you do not know.
 */
enum ringweir_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  /**
   * Success.
   */
  RINGWEIR_OK = 0,
  /**
   * There is no event, or no item, to take.
   */
  RINGWEIR_EMPTY = 1,
  /**
   * The channel has queued all that it may. RINGWEIR_EVENT_WRITABLE follows.
   */
  RINGWEIR_FULL = 2,
  /**
   * The link holds a whole batch of unsent bytes. RINGWEIR_EVENT_WRITABLE follows.
   */
  RINGWEIR_BUSY = 3,
  /**
   * The call makes no sense: a NULL pointer, a name declared twice, a claim left open.
   */
  RINGWEIR_ERR_USAGE = -1,
  /**
   * A handle is 0, freed, of another kind or of another core.
   */
  RINGWEIR_ERR_HANDLE = -2,
  /**
   * The core belongs to another thread.
   */
  RINGWEIR_ERR_THREAD = -3,
  /**
   * A bug in Ringweir. A core that has met one can only be freed.
   */
  RINGWEIR_ERR_INTERNAL = -4,
  /**
   * A setting is not allowed.
   */
  RINGWEIR_ERR_CONFIG = -5,
  /**
   * The host refused something: memory, a CPU, a port, a driver.
   */
  RINGWEIR_ERR_HOST = -6,
  /**
   * The arena has too few segments for a link, a partition or a gate.
   */
  RINGWEIR_ERR_INSUFFICIENT_BUFFERS = -7,
  /**
   * A stated limit was passed.
   */
  RINGWEIR_ERR_LIMIT = -8,
  /**
   * A write found its channel finished or broken, or its partition with no live channel.
   */
  RINGWEIR_ERR_ENDED = -9,
  /**
   * The peer could not be reached in time.
   */
  RINGWEIR_ERR_UNREACHABLE = -10,
  /**
   * The two ends cannot work together: versions, segment sizes, TLS.
   */
  RINGWEIR_ERR_INCOMPATIBLE = -11,
  /**
   * The peer turned the link or the channel down, or broke the link and said why.
   */
  RINGWEIR_ERR_REJECTED = -12,
  /**
   * The peer broke the protocol.
   */
  RINGWEIR_ERR_PROTOCOL = -13,
  /**
   * The connection was lost.
   */
  RINGWEIR_ERR_LINK_LOST = -14,
  /**
   * The peer is a new process, which knows nothing of the link.
   */
  RINGWEIR_ERR_PEER_RESTARTED = -15,
  /**
   * The link was closed before the channel was finished.
   */
  RINGWEIR_ERR_LINK_CLOSED = -16,
  /**
   * One end was freed or aborted before a clean end.
   */
  RINGWEIR_ERR_ABORTED = -17,
  /**
   * The channel fell behind a broadcast, and its partition ended it.
   */
  RINGWEIR_ERR_LAGGED = -18,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ringweir_status ringweir_status;
#else
typedef int32_t ringweir_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * What happened, and the fields of ringweir_event that say more. Pass over a kind you do not know.
 */
enum ringweir_event_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  /**
   * A `link` that this core dialled is up. It is new if it comes from a `dial` that is kept up.
   */
  RINGWEIR_EVENT_CONNECTED = 1,
  /**
   * A peer made a `link` to this core. ringweir_link_abort() turns it down.
   */
  RINGWEIR_EVENT_ACCEPTED = 2,
  /**
   * A peer asked for a link and got none. `name` is its address, and `status` says why.
   */
  RINGWEIR_EVENT_TURNED_AWAY = 3,
  /**
   * A `link` lost its connection, as `status` says, and waits for a new one.
   */
  RINGWEIR_EVENT_INTERRUPTED = 4,
  /**
   * A `link` has a new connection. Nothing was lost or repeated.
   */
  RINGWEIR_EVENT_RESUMED = 5,
  /**
   * A `link` is over. `status` is RINGWEIR_OK after a close in which all that this end had queued
   * arrived. Gates still hold what they had received.
   */
  RINGWEIR_EVENT_CLOSED = 6,
  /**
   * The peer wants to send the channel `name` on `link`. Have it join a gate, or refuse it.
   */
  RINGWEIR_EVENT_OFFERED = 7,
  /**
   * The peer wants to receive the channel `name` on `link`. Answer with
   * ringweir_partition_join_requested, or refuse it.
   */
  RINGWEIR_EVENT_REQUESTED = 8,
  /**
   * Something reached a `gate`. No further event comes for what is left unread.
   */
  RINGWEIR_EVENT_READABLE = 9,
  /**
   * A write to this `channel` of `partition` is worth trying again.
   */
  RINGWEIR_EVENT_WRITABLE = 10,
  /**
   * The `channel`, which was `name` on `link`, is over and has left its `partition`. `status` is
   * RINGWEIR_OK if it was finished and all of it reached the receiver's gate.
   */
  RINGWEIR_EVENT_FINISHED = 11,
  /**
   * The channel `name` that this core sends on `link` has long had a backlog and no credit.
   * `message` is the cause.
   */
  RINGWEIR_EVENT_SEND_STALLED = 12,
  /**
   * The same, for a channel that this core receives.
   */
  RINGWEIR_EVENT_RECEIVE_STALLED = 13,
  /**
   * ringweir_wake() was called.
   */
  RINGWEIR_EVENT_WOKEN = 14,
  /**
   * A `dial` that is kept up could not make a link, as `status` says, and will try again.
   */
  RINGWEIR_EVENT_DIAL_FAILED = 15,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum ringweir_event_kind ringweir_event_kind;
#else
typedef uint32_t ringweir_event_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * What ringweir_poll() does when there is nothing to do.
 */
typedef enum ringweir_wait {
  /**
   * Returns at once. It is cheap enough to call after every record.
   */
  RINGWEIR_WAIT_SPIN = 0,
  /**
   * Sleeps until something happens.
   */
  RINGWEIR_WAIT_SLEEP = 1,
  /**
   * Spins for "ringweir.io.spin", then sleeps.
   */
  RINGWEIR_WAIT_ADAPTIVE = 2,
} ringweir_wait;

/**
 * Which channel gets a write to a partition. A write to a channel goes there whatever this is.
 */
typedef enum ringweir_routing {
  /**
   * Each channel in turn, passing over those that are full.
   */
  RINGWEIR_ROUND_ROBIN = 0,
  /**
   * The channel that has the least waiting.
   */
  RINGWEIR_LEAST_BACKLOG = 1,
  /**
   * Every live channel, from one shared segment: all of them or none.
   */
  RINGWEIR_BROADCAST = 2,
  /**
   * Every live channel that has room, so it waits for no consumer. One that is full reads
   * RINGWEIR_ITEM_SKIPPED in place of what it missed. No refusal reminds you, so poll as you write.
   */
  RINGWEIR_BROADCAST_SKIPPING = 3,
} ringweir_routing;

/**
 * What a gate gives, and the fields of ringweir_item that hold it.
 */
typedef enum ringweir_item_kind {
  /**
   * A record, in `data`.
   */
  RINGWEIR_ITEM_RECORD = 1,
  /**
   * A piece of a record that is larger than a segment, in `data`. A channel's chunks come in order,
   * up to one with RINGWEIR_LAST_CHUNK, but other channels' items may come between them.
   */
  RINGWEIR_ITEM_CHUNK = 2,
  /**
   * The channel is over, and has left the gate. `status` is RINGWEIR_OK only if the sender
   * finished it and every record was read. `data` is the cause as text, or "".
   */
  RINGWEIR_ITEM_END = 3,
  /**
   * Event time has reached `(int64_t)value`.
   */
  RINGWEIR_ITEM_WATERMARK = 4,
  /**
   * The barrier number `value`, which blocks nothing.
   */
  RINGWEIR_ITEM_BARRIER = 5,
  /**
   * The application's own signal: up to 32 bytes of `data`.
   */
  RINGWEIR_ITEM_USER_EVENT = 6,
  /**
   * Every channel has reached the aligned barrier number `value`, and waits there for
   * ringweir_gate_resume_barrier().
   */
  RINGWEIR_ITEM_BARRIER_ALIGNED = 7,
  /**
   * The aligned barrier number `value` was given up, and its channels flow again.
   */
  RINGWEIR_ITEM_BARRIER_CANCELLED = 8,
  /**
   * A gap: `value` records and `skipped_signals` signals are missing here, because the sender's
   * RINGWEIR_BROADCAST_SKIPPING passed over the channel while it was full.
   */
  RINGWEIR_ITEM_SKIPPED = 9,
} ringweir_item_kind;

/**
 * Bits of the `flags` of ringweir_item.
 */
typedef enum ringweir_item_flag {
  /**
   * The chunk completes its record.
   */
  RINGWEIR_LAST_CHUNK = 1,
  /**
   * The signal overtakes the records that are queued at both ends, but no aligned barrier.
   */
  RINGWEIR_PRIORITY = 2,
} ringweir_item_flag;

/**
 * Bits of the `flags` of ringweir_dial_options.
 */
typedef enum ringweir_dial_flag {
  /**
   * Asks for the peer's core number `core`. By default the link goes to the one that listens.
   */
  RINGWEIR_DIAL_CORE = 1,
} ringweir_dial_flag;

/**
 * The settings of a node.
 */
typedef uint64_t ringweir_config;

/**
 * One arena of segments, and the cores that share it.
 */
typedef uint64_t ringweir_node;

/**
 * One thread's share of a node: its event loop, its links and its channels.
 */
typedef uint64_t ringweir_core;

/**
 * A connection between two cores. It is valid until its RINGWEIR_EVENT_CLOSED is taken.
 */
typedef uint64_t ringweir_link;

/**
 * A writer over some channels, with one pool of segments.
 */
typedef uint64_t ringweir_partition;

/**
 * The sending end of a channel. It is valid until its RINGWEIR_EVENT_FINISHED is taken.
 */
typedef uint64_t ringweir_channel;

/**
 * A reader over some channels, with one pool of segments.
 */
typedef uint64_t ringweir_gate;

/**
 * A dial that is kept up. It outlives its links.
 */
typedef uint64_t ringweir_dial;

/**
 * Something that happened during a poll. A field that its kind does not use is 0 or "". Its text
 * lasts until the core's next ringweir_next_event().
 */
typedef struct ringweir_event {
  /**
   * What happened.
   */
  ringweir_event_kind kind;
  /**
   * RINGWEIR_OK, or an error that `message` explains.
   */
  ringweir_status status;
  /**
   * The link that it is about.
   */
  ringweir_link link;
  /**
   * The partition that it is about.
   */
  ringweir_partition partition;
  /**
   * The sending end that it is about.
   */
  ringweir_channel channel;
  /**
   * The gate that it is about.
   */
  ringweir_gate gate;
  /**
   * The kept-up dial that it is about.
   */
  ringweir_dial dial;
  /**
   * A channel's name, or a peer's address.
   */
  const char *name;
  /**
   * The cause, for people.
   */
  const char *message;
  /**
   * The errno behind `status`, or 0 if no system call caused it.
   */
  int32_t system_errno;
  /**
   * Always 0.
   */
  uint32_t reserved;
} ringweir_event;

/**
 * How to dial. All zeroes are the defaults.
 */
typedef struct ringweir_dial_options {
  /**
   * Any of ringweir_dial_flag, joined by `|`.
   */
  uint32_t flags;
  /**
   * See RINGWEIR_DIAL_CORE.
   */
  uint32_t core;
  /**
   * The name that the peer's certificate must have under TLS, or NULL for the address's host.
   */
  const char *server_name;
  /**
   * Tells the peer who dials, or what for: 1 to 40 bytes, or NULL. It proves nothing.
   */
  const char *label;
} ringweir_dial_options;

/**
 * A link's far end. What its pointers lead to lasts until the core's next ringweir_link_describe().
 */
typedef struct ringweir_link_info {
  /**
   * "tcp", "ipc", "rdma", or "local" within the node.
   */
  const char *carrier;
  /**
   * The peer's "IP:PORT", or "" if it has none, or none yet.
   */
  const char *address;
  /**
   * The label that the dialler gave, at either end, or "".
   */
  const char *label;
  /**
   * Under TLS, the certificate that the peer has proved to be its own, in DER. Otherwise NULL.
   */
  const void *certificate;
  /**
   * How many bytes `certificate` has.
   */
  size_t certificate_len;
  /**
   * Within the node, the index of the peer's core. Otherwise -1.
   */
  int32_t core;
  /**
   * Over shared memory, the peer's process, if it can be seen from here. Otherwise -1.
   */
  int32_t pid;
  /**
   * Over shared memory, the peer's effective user. Otherwise `(uid_t)-1`.
   */
  uint32_t uid;
  /**
   * Over shared memory, the peer's effective group. Otherwise `(gid_t)-1`.
   */
  uint32_t gid;
} ringweir_link_info;

/**
 * Where a write goes: a ringweir_channel, or a ringweir_partition, which picks by its routing.
 */
typedef uint64_t ringweir_route;

/**
 * Writes the record number `index` of a batch into `room`, and returns its length. It must return,
 * and not throw or jump. A call on the batch's core from within it is an error.
 */
typedef size_t (*ringweir_fill)(void *context, size_t index, void *room);

/**
 * A received record that is kept where it landed.
 */
typedef uint64_t ringweir_record;

/**
 * One thing that a gate has received. A field that its kind does not use is 0.
 */
typedef struct ringweir_item {
  /**
   * A ringweir_item_kind.
   */
  uint32_t kind;
  /**
   * The channel that it came on, as ringweir_gate_join() numbered it.
   */
  uint32_t index;
  /**
   * Its bytes, which are not aligned. They last until the next call with this gate, other than
   * ringweir_retain(). A poll or a write leaves them alone.
   */
  const void *data;
  /**
   * How many bytes `data` has.
   */
  size_t len;
  /**
   * A watermark, a barrier's number, or the records of a gap.
   */
  uint64_t value;
  /**
   * The signals of a gap.
   */
  uint64_t skipped_signals;
  /**
   * With RINGWEIR_PRIORITY, how many of the channel's records it overtook.
   */
  uint64_t passed;
  /**
   * Any of ringweir_item_flag, joined by `|`.
   */
  uint32_t flags;
  /**
   * How the channel ended: a ringweir_status.
   */
  int32_t status;
} ringweir_item;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "0.1.0". The text is static.
 */
RINGWEIR_API const char *ringweir_version(void);

/**
 * The cause of the last error that a call on this thread returned, and its remedy. The text is for
 * people, and may change. It is never NULL, and lasts until this thread's next error.
 */
RINGWEIR_API const char *ringweir_error_message(void);

/**
 * The errno behind that error, such as EADDRINUSE, or 0 if no system call caused it.
 */
RINGWEIR_API int ringweir_error_errno(void);

/**
 * Makes a config that has every default.
 */
RINGWEIR_API ringweir_status ringweir_config_new(ringweir_config *config);

/**
 * Sets a key of docs/configuration.md, such as "ringweir.cores" to "2-3". After an error the
 * config is as it was.
 */
RINGWEIR_API
ringweir_status ringweir_config_set(ringweir_config config,
                                    const char *key,
                                    const char *value);

/**
 * Sets the keys that a YAML file has. Unless `warnings` is NULL, it gets a line for each thing that
 * looked like a mistake in the config's files.
 */
RINGWEIR_API
ringweir_status ringweir_config_read_file(ringweir_config config,
                                          const char *path,
                                          char **warnings);

/**
 * Puts every TCP link under mutual TLS. Each argument is the path of a PEM file: the node's
 * certificate, its key, and the authority of its peers. The node follows changes to the files.
 */
RINGWEIR_API
ringweir_status ringweir_config_set_tls(ringweir_config config,
                                        const char *certificate,
                                        const char *key,
                                        const char *authority);

/**
 * Frees a config. Nodes that were made from it go on.
 */
RINGWEIR_API ringweir_status ringweir_config_free(ringweir_config config);

/**
 * Maps an arena, faults it in, and finds the best driver that the host allows.
 */
RINGWEIR_API ringweir_status ringweir_node_new(ringweir_config config, ringweir_node *node);

/**
 * How many cores the node has, by the key "ringweir.cores".
 */
RINGWEIR_API ringweir_status ringweir_node_core_count(ringweir_node node, size_t *count);

/**
 * The node's figures now, as OpenMetrics text for Prometheus. Taking them never stops a core.
 */
RINGWEIR_API ringweir_status ringweir_node_metrics(ringweir_node node, char **text);

/**
 * Frees the handle. The arena stays until the node's last core and retained record are gone.
 */
RINGWEIR_API ringweir_status ringweir_node_free(ringweir_node node);

/**
 * Makes the calling thread the node's core number `index`, from 0, and pins the thread if
 * "ringweir.cores" names a CPU for it. A process can have 1,024 cores.
 */
RINGWEIR_API
ringweir_status ringweir_core_new(ringweir_node node,
                                  size_t index,
                                  ringweir_core *core);

/**
 * Frees a core with its partitions and gates, and breaks its links. So does the end of its thread.
 * To lose nothing, first close each link and poll until its RINGWEIR_EVENT_CLOSED.
 */
RINGWEIR_API ringweir_status ringweir_core_free(ringweir_core core);

/**
 * The size of a segment, and so of the largest record that is written and read in one piece.
 */
RINGWEIR_API ringweir_status ringweir_core_segment_size(ringweir_core core, size_t *bytes);

/**
 * The descriptor that an outer event loop watches for reading, by edge or by level. It stays the
 * same while the core lives. Do not read it or close it.
 */
RINGWEIR_API ringweir_status ringweir_core_fd(ringweir_core core, int *fd);

/**
 * Sends what is due, receives what has come, and runs the timers. `wait` is a ringweir_wait, and it
 * waits no longer than `timeout_ns`, which may be RINGWEIR_FOREVER.
 *
 * It never sleeps while an event is waiting, and it may return with none. A core that goes
 * unpolled for longer than the heartbeat timeout looks dead to its peers.
 */
RINGWEIR_API ringweir_status ringweir_poll(ringweir_core core, uint32_t wait, int64_t timeout_ns);

/**
 * Sends all that has been written, whatever the buffer timeout. It does not wait.
 */
RINGWEIR_API ringweir_status ringweir_flush(ringweir_core core);

/**
 * Lets an outer event loop do the waiting. Call it last before that loop sleeps on
 * ringweir_core_fd(), and call ringweir_poll() when the loop wakes. `timeout_ns` gets the longest
 * that the loop may sleep: 0 if there is more to do, or RINGWEIR_FOREVER.
 */
RINGWEIR_API ringweir_status ringweir_prepare_to_wait(ringweir_core core, int64_t *timeout_ns);

/**
 * Ends the core's wait from any thread, and has it raise RINGWEIR_EVENT_WOKEN. The core's thread
 * sees all that this one wrote before.
 */
RINGWEIR_API ringweir_status ringweir_wake(ringweir_core core);

/**
 * Takes the oldest event, or returns RINGWEIR_EMPTY. Take them all after each poll.
 *
 * A channel whose name has a NUL is refused, and raises no event.
 */
RINGWEIR_API
ringweir_status ringweir_next_event(ringweir_core core,
                                    struct ringweir_event *event,
                                    size_t size);

/**
 * Accepts links for all of the node's cores at `address`, which is "HOST:PORT", "ipc://PATH" or
 * "rdma://HOST:PORT". Unless `bound` is NULL, it gets the address to dial, with the port
 * that was picked for a 0.
 */
RINGWEIR_API ringweir_status ringweir_listen(ringweir_core core, const char *address, char **bound);

/**
 * Closes the listener for which ringweir_listen() gave `bound`. Its links go on, but cannot resume
 * after a reset unless a core of this node listens there again.
 */
RINGWEIR_API ringweir_status ringweir_stop_listening(ringweir_core core, const char *bound);

/**
 * Starts a link to an address of the form that ringweir_listen() takes. `options` may be NULL.
 *
 * Channels can be declared and written at once. The peer is dialled until
 * "ringweir.link.connect-timeout", and RINGWEIR_EVENT_CONNECTED or RINGWEIR_EVENT_CLOSED follows.
 */
RINGWEIR_API
ringweir_status ringweir_connect(ringweir_core core,
                                 const char *address,
                                 const struct ringweir_dial_options *options,
                                 size_t size,
                                 ringweir_link *link);

/**
 * Like ringweir_connect(), and keeps a link up until ringweir_stop_dialling(): however one ends, the
 * core makes another, with backoff. `dial` may be NULL.
 *
 * Each comes as RINGWEIR_EVENT_CONNECTED. It is a new link with no channels, so declare them again
 * there. The old link's channels have ended with errors, which mark the gap.
 */
RINGWEIR_API
ringweir_status ringweir_keep_connected(ringweir_core core,
                                        const char *address,
                                        const struct ringweir_dial_options *options,
                                        size_t size,
                                        ringweir_dial *dial);

/**
 * Makes no more links for a dial, and frees it. A link that you were told of goes on.
 */
RINGWEIR_API ringweir_status ringweir_stop_dialling(ringweir_core core, ringweir_dial dial);

/**
 * Starts a link to the core number `index` of this node, which may be this core. It hands segments
 * over with no socket and no copy.
 */
RINGWEIR_API
ringweir_status ringweir_connect_local(ringweir_core core,
                                       size_t index,
                                       ringweir_link *link);

/**
 * Closes a link once all that both ends have queued is delivered. A channel that was not finished
 * ends with an error, behind its records. RINGWEIR_EVENT_CLOSED follows.
 */
RINGWEIR_API ringweir_status ringweir_link_close(ringweir_core core, ringweir_link link);

/**
 * Breaks a link at once, and tells the peer `reason`. What was queued is lost.
 */
RINGWEIR_API
ringweir_status ringweir_link_abort(ringweir_core core,
                                    ringweir_link link,
                                    const char *reason);

/**
 * Turns down the channel of a RINGWEIR_EVENT_OFFERED, if it is still on offer.
 */
RINGWEIR_API
ringweir_status ringweir_link_refuse_offer(ringweir_core core,
                                           ringweir_link link,
                                           const char *name);

/**
 * Turns down the channel of a RINGWEIR_EVENT_REQUESTED, if it is still asked for.
 */
RINGWEIR_API
ringweir_status ringweir_link_refuse_request(ringweir_core core,
                                             ringweir_link link,
                                             const char *name);

/**
 * Says who is at the far end of a link. It is RINGWEIR_EMPTY for a link that is over, whose
 * RINGWEIR_EVENT_CLOSED waits to be taken.
 */
RINGWEIR_API
ringweir_status ringweir_link_describe(ringweir_core core,
                                       ringweir_link link,
                                       struct ringweir_link_info *info,
                                       size_t size);

/**
 * Makes a partition with no channel. `routing` is a ringweir_routing.
 */
RINGWEIR_API
ringweir_status ringweir_partition_new(ringweir_core core,
                                       uint32_t routing,
                                       ringweir_partition *partition);

/**
 * Declares the sending end of the channel `name` on `link`. The receiver may declare its end
 * before or after. `channel` may be NULL.
 */
RINGWEIR_API
ringweir_status ringweir_partition_join(ringweir_core core,
                                        ringweir_partition partition,
                                        ringweir_link link,
                                        const char *name,
                                        ringweir_channel *channel);

/**
 * As ringweir_partition_join, for the channel of a RINGWEIR_EVENT_REQUESTED. If that receiver has
 * left it returns RINGWEIR_ERR_ABORTED, where a plain join would wait for the next one.
 */
RINGWEIR_API
ringweir_status ringweir_partition_join_requested(ringweir_core core,
                                                  ringweir_partition partition,
                                                  ringweir_link link,
                                                  const char *name,
                                                  ringweir_channel *channel);

/**
 * Decides what a full channel does to a broadcast. With RINGWEIR_FOREVER, the default, the broadcast
 * is RINGWEIR_FULL for as long as it takes. Otherwise a channel that has held it up for `limit_ns`
 * ends with RINGWEIR_ERR_LAGGED, and the rest go on.
 */
RINGWEIR_API
ringweir_status ringweir_partition_set_lag_limit(ringweir_core core,
                                                 ringweir_partition partition,
                                                 int64_t limit_ns);

/**
 * Frees a partition. Its finished channels go on to their clean end, and the others break.
 */
RINGWEIR_API
ringweir_status ringweir_partition_free(ringweir_core core,
                                        ringweir_partition partition);

/**
 * Lets a channel go first on its link. While it is active, the link keeps its batches small, which
 * costs the other channels throughput.
 */
RINGWEIR_API
ringweir_status ringweir_channel_set_priority(ringweir_core core,
                                              ringweir_channel channel,
                                              bool priority);

/**
 * Breaks a channel. What it had queued is lost, and so is a finish that waits behind that.
 */
RINGWEIR_API ringweir_status ringweir_channel_abort(ringweir_core core, ringweir_channel channel);

/**
 * Ends a channel, or every channel of a partition, cleanly and behind all that was written. No
 * other end is clean. RINGWEIR_EVENT_FINISHED follows for each. A channel in the middle of
 * ringweir_begin_record() is broken instead, as by ringweir_channel_abort().
 */
RINGWEIR_API ringweir_status ringweir_finish(ringweir_core core, ringweir_route route);

/**
 * Claims room for a record of up to `len` bytes, at most a segment, to be written in place at
 * `*data`. The room is not aligned, and holds whatever its segment last carried.
 *
 * The core's next call must be ringweir_commit() or ringweir_cancel_claim().
 */
RINGWEIR_API
ringweir_status ringweir_claim(ringweir_core core,
                               ringweir_route route,
                               size_t len,
                               void **data);

/**
 * Queues the first `len` bytes of the claim as one record, which leaves in a later poll or flush.
 * More than was claimed is an error, and cancels the claim.
 */
RINGWEIR_API ringweir_status ringweir_commit(ringweir_core core, size_t len);

/**
 * Gives the claim up. Nothing is sent.
 */
RINGWEIR_API ringweir_status ringweir_cancel_claim(ringweir_core core);

/**
 * Writes a record of at most a segment: a claim, a copy and a commit.
 */
RINGWEIR_API
ringweir_status ringweir_send(ringweir_core core,
                              ringweir_route route,
                              const void *data,
                              size_t len);

/**
 * Writes `count` records of up to `len` bytes each, in place: for each a claim, a call of `fill` and
 * a commit. It is the fastest way to write small records. `route_count` is 1 if all take the same
 * route, and otherwise `count`.
 *
 * It stops at the first record that is not taken, and returns why. `written` gets how many came
 * before that, whatever the status.
 */
RINGWEIR_API
ringweir_status ringweir_write_batch(ringweir_core core,
                                     const ringweir_route *routes,
                                     size_t route_count,
                                     size_t count,
                                     size_t len,
                                     ringweir_fill fill,
                                     void *context,
                                     size_t *written);

/**
 * Sends a retained record on, with no copy. It holds its upstream credit until it has arrived, so
 * backpressure passes through. The handle is still yours to release. A chunk is refused: pass it
 * on with ringweir_write_record().
 */
RINGWEIR_API
ringweir_status ringweir_forward(ringweir_core core,
                                 ringweir_route route,
                                 ringweir_record record);

/**
 * Starts a record of `len` bytes, which may be larger than a segment or the whole window. The
 * channel takes nothing else until ringweir_write_record() has taken all of it.
 */
RINGWEIR_API
ringweir_status ringweir_begin_record(ringweir_core core,
                                      ringweir_channel channel,
                                      uint64_t len);

/**
 * Writes as much of `data` to that record as the channel takes now. `taken` gets how much that was.
 */
RINGWEIR_API
ringweir_status ringweir_write_record(ringweir_core core,
                                      ringweir_channel channel,
                                      const void *data,
                                      size_t len,
                                      size_t *taken);

/**
 * Sends a signal among the records, as the item that the receiver will read. So a relay can emit
 * what it has read. A record, a chunk and an end are no signals.
 *
 * A signal to a partition goes to all of its channels, whatever its routing. For
 * RINGWEIR_ITEM_BARRIER_ALIGNED and RINGWEIR_ITEM_BARRIER_CANCELLED, `route` must be a partition,
 * and each aligned barrier needs a higher number. The other kinds may have RINGWEIR_PRIORITY.
 */
RINGWEIR_API
ringweir_status ringweir_emit(ringweir_core core,
                              ringweir_route route,
                              const struct ringweir_item *item,
                              size_t size);

/**
 * Makes a gate with no channel.
 */
RINGWEIR_API ringweir_status ringweir_gate_new(ringweir_core core, ringweir_gate *gate);

/**
 * Declares the receiving end of the channel `name` on `link`. The sender may declare its end before
 * or after. Unless it is NULL, `index` gets the number by which the gate knows the channel: 0 for
 * the first that joined, and so on.
 */
RINGWEIR_API
ringweir_status ringweir_gate_join(ringweir_core core,
                                   ringweir_gate gate,
                                   ringweir_link link,
                                   const char *name,
                                   uint32_t *index);

/**
 * Takes a channel out, drops what was not read, and breaks it at the sender.
 */
RINGWEIR_API
ringweir_status ringweir_gate_leave(ringweir_core core,
                                    ringweir_gate gate,
                                    uint32_t index);

/**
 * Stops reading one channel, or reads it again. Its sender is refused once its window is full.
 */
RINGWEIR_API
ringweir_status ringweir_gate_set_paused(ringweir_core core,
                                         ringweir_gate gate,
                                         uint32_t index,
                                         bool paused);

/**
 * Lets the channels flow again after RINGWEIR_ITEM_BARRIER_ALIGNED.
 */
RINGWEIR_API ringweir_status ringweir_gate_resume_barrier(ringweir_core core, ringweir_gate gate);

/**
 * Gives up the aligned barrier `number`, and all before it, unless it is aligned already.
 */
RINGWEIR_API
ringweir_status ringweir_gate_cancel_barrier(ringweir_core core,
                                             ringweir_gate gate,
                                             uint64_t number);

/**
 * Frees a gate, and breaks its channels. Records that were retained stay.
 */
RINGWEIR_API ringweir_status ringweir_gate_free(ringweir_core core, ringweir_gate gate);

/**
 * Takes the gate's next item, or returns RINGWEIR_EMPTY. Read until then before the core sleeps: a
 * segment is credited again only once the gate has been asked for what follows it.
 */
RINGWEIR_API
ringweir_status ringweir_read(ringweir_core core,
                              ringweir_gate gate,
                              struct ringweir_item *item,
                              size_t size);

/**
 * Keeps the record or chunk that the gate gave last, with no copy: its `data` now lasts until
 * ringweir_release(), even if the gate, the core and the node are freed.
 *
 * Its whole segment stays in use, and is not credited again, until the last record kept from it is
 * released. To keep a few small records for long, copy them.
 */
RINGWEIR_API
ringweir_status ringweir_retain(ringweir_core core,
                                ringweir_gate gate,
                                ringweir_record *record);

/**
 * Lets go of a retained record, on any thread.
 */
RINGWEIR_API ringweir_status ringweir_release(ringweir_record record);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGWEIR_H */
