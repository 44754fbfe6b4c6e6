/* A caller's mistakes are errors that say what to do, and they change nothing. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void on_a_thread(void *(*body)(void *), pair *p) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, p) == 0 && pthread_join(thread, NULL) == 0);
}

static void still_works(pair *p) {
    OK(ringweir_send(p->sender, p->channel, "fine", 4));
    CHECK(holds(await_item(p, RINGWEIR_ITEM_RECORD), "fine"));
}

static void a_bad_setting_names_its_key_and_leaves_the_config_whole(void) {
    ringweir_config config = new_config();
    FAILS(ringweir_config_set(config, "ringweir.drivre", "epoll"), CONFIG, "ringweir.driver");
    FAILS(ringweir_config_set(config, "ringweir.cores", "many"), CONFIG, "many");
    FAILS(ringweir_config_set(config, "\xff", "1"), USAGE, "UTF-8");
    FAILS(ringweir_config_read_file(config, "absent.yaml", NULL), CONFIG, "absent.yaml");
    FAILS(ringweir_config_set_tls(config, "absent.pem", "node.key", "node.pem"), CONFIG, "absent.pem");

    ringweir_node node = new_node(config);
    size_t count;
    OK(ringweir_node_core_count(node, &count));
    CHECK(count == 2);
    OK(ringweir_node_free(node));
}

static void a_null_pointer_is_named(void) {
    pair p = new_pair();
    ringweir_link link;
    FAILS(ringweir_config_new(NULL), USAGE, "`config` is NULL");
    FAILS(ringweir_node_metrics(p.node, NULL), USAGE, "`text` is NULL");
    FAILS(ringweir_listen(p.sender, NULL, NULL), USAGE, "`address` is NULL");
    FAILS(ringweir_connect(p.sender, NULL, NULL, 0, &link), USAGE, "`address` is NULL");
    FAILS(ringweir_connect_local(p.sender, 1, NULL), USAGE, "`link` is NULL");
    FAILS(ringweir_claim(p.sender, p.channel, 8, NULL), USAGE, "`data` is NULL");
    FAILS(ringweir_send(p.sender, p.channel, NULL, 8), USAGE, "`data` is NULL");
    FAILS(ringweir_read(p.receiver, p.gate, NULL, sizeof(ringweir_item)), USAGE, "`item` is NULL");
    FAILS(ringweir_next_event(p.sender, NULL, sizeof(ringweir_event)), USAGE, "`event` is NULL");
    FAILS(ringweir_gate_join(p.receiver, p.gate, p.accepted, NULL, NULL), USAGE, "`name` is NULL");
    still_works(&p);
    free_pair(&p);
}

static void a_number_that_is_no_constant_is_refused(void) {
    pair p = new_pair();
    ringweir_partition partition;
    ringweir_link link;
    ringweir_dial_options dial = {.flags = 1u << 31};
    FAILS(ringweir_poll(p.sender, 99, 0), USAGE, "ringweir_wait");
    FAILS(ringweir_partition_new(p.sender, 99, &partition), USAGE, "ringweir_routing");
    FAILS(ringweir_connect(p.sender, "127.0.0.1:0", &dial, sizeof dial, &link), USAGE, "flags");
    FAILS(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_RECORD), USAGE, "kind 1");
    FAILS(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_BARRIER, .flags = 99), USAGE, "flags");
    FAILS(ringweir_send(p.sender, p.channel, "", (size_t)-1), USAGE, "negative");
    still_works(&p);
    free_pair(&p);
}

static void a_handle_that_is_zero_or_of_another_kind_or_core_is_refused(void) {
    pair p = new_pair();
    ringweir_item item;
    FAILS(ringweir_flush(0), HANDLE, "no handle");
    FAILS(ringweir_wake(0), HANDLE, "no handle");
    FAILS(ringweir_core_free(0), HANDLE, "no handle");
    FAILS(ringweir_release(0), HANDLE, "no handle");
    FAILS(ringweir_send(p.sender, 0, "x", 1), HANDLE, "no handle");
    FAILS(ringweir_flush(p.node), HANDLE, "a node was given in place of a core");
    FAILS(ringweir_node_free(p.sender), HANDLE, "a core was given in place of a node");
    FAILS(ringweir_send(p.sender, p.dialled, "x", 1), HANDLE, "a link was given");
    FAILS(ringweir_link_close(p.sender, p.accepted), HANDLE, "another core's");
    FAILS(ringweir_send(p.receiver, p.partition, "x", 1), HANDLE, "another core's");
    FAILS(ringweir_read(p.sender, p.gate, &item, sizeof item), HANDLE, "another core's");
    FAILS(ringweir_gate_leave(p.receiver, p.gate, 1), HANDLE, "no channel 1");

    /* Each bit of each handle in turn, as a stray write would flip it. */
    for (int bit = 0; bit < 64; bit++) {
        uint64_t flip = (uint64_t)1 << bit;
        size_t count;
        CHECK(ringweir_send(p.sender ^ flip, p.channel, "x", 1) == RINGWEIR_ERR_HANDLE);
        CHECK(ringweir_read(p.receiver, p.gate ^ flip, &item, sizeof item) == RINGWEIR_ERR_HANDLE);
        CHECK(ringweir_node_core_count(p.node ^ flip, &count) == RINGWEIR_ERR_HANDLE);
        CHECK(ringweir_node_free(p.node ^ flip) == RINGWEIR_ERR_HANDLE);
    }
    still_works(&p);
    free_pair(&p);
}

static void a_stale_handle_never_names_its_successor(void) {
    pair old = new_pair();
    ringweir_record record, next;
    still_works(&old);
    OK(ringweir_retain(old.receiver, old.gate, &record));
    OK(ringweir_release(record));
    OK(ringweir_retain(old.receiver, old.gate, &next));
    FAILS(ringweir_release(record), HANDLE, "released");
    FAILS(ringweir_forward(old.sender, old.channel, record), HANDLE, "released");
    OK(ringweir_release(next));

    ringweir_gate gate;
    OK(ringweir_gate_free(old.receiver, old.gate));
    OK(ringweir_gate_new(old.receiver, &gate));
    FAILS(ringweir_gate_free(old.receiver, old.gate), HANDLE, "freed");
    await_event(&old, old.sender, RINGWEIR_EVENT_FINISHED);
    FAILS(ringweir_send(old.sender, old.channel, "x", 1), HANDLE, "RINGWEIR_EVENT_FINISHED");
    FAILS(ringweir_send(old.sender, old.partition, "x", 1), ENDED, "ended");
    OK(ringweir_link_close(old.sender, old.dialled));
    await_event(&old, old.sender, RINGWEIR_EVENT_CLOSED);
    FAILS(ringweir_link_close(old.sender, old.dialled), HANDLE, "RINGWEIR_EVENT_CLOSED");

    free_pair(&old);
    pair p = new_pair();
    FAILS(ringweir_flush(old.sender), HANDLE, "freed");
    FAILS(ringweir_wake(old.sender), HANDLE, "freed");
    FAILS(ringweir_core_free(old.sender), HANDLE, "freed");
    FAILS(ringweir_node_free(old.node), HANDLE, "freed");
    FAILS(ringweir_send(p.sender, old.channel, "x", 1), HANDLE, "stale");
    still_works(&p);
    free_pair(&p);
}

static void *use_the_cores(void *argument) {
    pair *p = argument;
    CHECK(*ringweir_error_message() == '\0');
    FAILS(ringweir_send(p->sender, p->channel, "x", 1), THREAD, "another thread");
    FAILS(ringweir_commit(p->sender, 0), THREAD, "another thread");
    FAILS(ringweir_core_free(p->receiver), THREAD, "another thread");
    OK(ringweir_wake(p->receiver));
    return NULL;
}

static void another_thread_can_only_wake_a_core(void) {
    pair p = new_pair();
    FAILS(ringweir_flush(0), HANDLE, "no handle");
    on_a_thread(use_the_cores, &p);
    CHECK(strstr(ringweir_error_message(), "no handle"));
    await_event(&p, p.receiver, RINGWEIR_EVENT_WOKEN);
    still_works(&p);
    free_pair(&p);
}

static void *leave_a_core_behind(void *argument) {
    pair *p = argument;
    CHECK(ringweir_flush(p->sender) == RINGWEIR_ERR_HANDLE);
    OK(ringweir_core_new(p->node, 0, &p->sender));
    OK(ringweir_partition_new(p->sender, RINGWEIR_ROUND_ROBIN, &p->partition));
    return NULL;
}

static void a_core_ends_with_its_thread(void) {
    pair p = {.node = new_node(new_config())};
    /* The second thread gets the first one's stack, and so its identity. */
    on_a_thread(leave_a_core_behind, &p);
    on_a_thread(leave_a_core_behind, &p);
    FAILS(ringweir_flush(p.sender), HANDLE, "its thread has ended");
    OK(ringweir_node_free(p.node));
}

static pthread_barrier_t barrier;

static void *hold_a_core(void *argument) {
    pair *p = argument;
    OK(ringweir_core_new(p->node, 0, &p->sender));
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    OK(ringweir_flush(p->sender));
    return NULL;
}

static void *try_the_core(void *argument) {
    FAILS(ringweir_flush(((pair *)argument)->sender), THREAD, "another thread");
    return NULL;
}

static void a_forked_child_s_thread_is_not_taken_for_one_of_the_parent(void) {
    pair p = {.node = new_node(new_config())};
    pthread_t holder;
    pthread_barrier_init(&barrier, NULL, 2);
    CHECK(pthread_create(&holder, NULL, hold_a_core, &p) == 0);
    pthread_barrier_wait(&barrier);

    int status;
    pid_t child = fork();
    if (child == 0) {
        /* It gets the holder's stack, and so its identity. */
        on_a_thread(try_the_core, &p);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pthread_barrier_wait(&barrier);
    CHECK(pthread_join(holder, NULL) == 0);
    OK(ringweir_node_free(p.node));
}

static void a_claim_is_committed_or_cancelled_before_anything_else(void) {
    pair p = new_pair();
    void *room;
    FAILS(ringweir_commit(p.sender, 0), USAGE, "no claim is open");
    FAILS(ringweir_claim(p.sender, p.channel, (size_t)-1, &room), LIMIT, "limit");

    OK(ringweir_claim(p.sender, p.channel, 8, &room));
    FAILS(ringweir_commit(p.sender, 9), USAGE, "9 bytes of a claim of 8");
    FAILS(ringweir_cancel_claim(p.sender), USAGE, "no claim is open");
    OK(ringweir_claim(p.sender, p.channel, 8, &room));
    OK(ringweir_cancel_claim(p.sender));

    OK(ringweir_claim(p.sender, p.channel, 8, &room));
    FAILS(ringweir_poll(p.sender, RINGWEIR_WAIT_SPIN, 0), USAGE, "a claim is open");
    FAILS(ringweir_partition_free(p.sender, p.partition), USAGE, "a claim is open");
    memcpy(room, "only", 4);
    OK(ringweir_commit(p.sender, 4));
    CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), "only"));

    OK(ringweir_claim(p.sender, p.channel, 8, &room));
    free_pair(&p);
}

static size_t fill_badly(void *argument, size_t index, void *room) {
    pair *p = argument;
    FAILS(ringweir_send(p->sender, p->channel, "x", 1), USAGE, "ringweir_write_batch");
    FAILS(ringweir_commit(p->sender, 0), USAGE, "ringweir_write_batch");
    FAILS(ringweir_core_free(p->sender), USAGE, "ringweir_write_batch");
    OK(ringweir_flush(p->receiver));
    memcpy(room, "good", 4);
    return 4 + index;
}

static void a_batch_s_function_cannot_use_its_core_or_overstate_a_length(void) {
    pair p = new_pair();
    size_t written = 9;
    FAILS(ringweir_write_batch(p.sender, &p.channel, 1, 3, 4, NULL, &p, &written), USAGE, "`fill`");
    CHECK(written == 0);
    FAILS(ringweir_write_batch(p.sender, NULL, 1, 3, 4, fill_badly, &p, &written), USAGE, "`routes`");
    FAILS(ringweir_write_batch(p.sender, &p.channel, 0, 3, 4, fill_badly, &p, &written), USAGE, "1 or");
    FAILS(ringweir_write_batch(p.sender, &p.channel, 1, 3, 4, fill_badly, &p, &written), USAGE, "5 bytes");
    CHECK(written == 1 && holds(await_item(&p, RINGWEIR_ITEM_RECORD), "good"));
    still_works(&p);
    free_pair(&p);
}

static void only_the_record_just_read_can_be_retained(void) {
    pair p = new_pair();
    ringweir_record record;
    ringweir_item item;
    FAILS(ringweir_retain(p.receiver, p.gate, &record), USAGE, "nothing to retain");
    still_works(&p);
    CHECK(ringweir_read(p.receiver, p.gate, &item, sizeof item) == RINGWEIR_EMPTY);
    FAILS(ringweir_retain(p.receiver, p.gate, &record), USAGE, "nothing to retain");
    still_works(&p);
    OK(ringweir_gate_leave(p.receiver, p.gate, 0));
    FAILS(ringweir_retain(p.receiver, p.gate, &record), USAGE, "nothing to retain");
    free_pair(&p);
}

static void a_struct_from_a_later_header_works_and_one_too_short_loses_nothing(void) {
    pair p = new_pair();
    struct {
        ringweir_item item;
        uint64_t later;
    } longer = {.later = 7};
    OK(ringweir_send(p.sender, p.channel, "kept", 4));
    await_event(&p, p.receiver, RINGWEIR_EVENT_READABLE);
    FAILS(ringweir_read(p.receiver, p.gate, &longer.item, sizeof(void *)), USAGE, "sizeof");
    OK(ringweir_read(p.receiver, p.gate, &longer.item, sizeof longer));
    CHECK(holds(longer.item, "kept") && longer.later == 0);

    struct {
        ringweir_dial_options dial;
        uint64_t later;
    } options = {.later = 1};
    const char *address = describe(p.sender, p.dialled).address;
    ringweir_link link;
    FAILS(ringweir_connect(p.sender, address, &options.dial, sizeof options, &link), USAGE, "later");
    options.later = 0;
    OK(ringweir_connect(p.sender, address, &options.dial, sizeof options, &link));
    free_pair(&p);
}

static void the_host_s_refusal_has_its_errno(void) {
    pair p = new_pair();
    const char *address = describe(p.sender, p.dialled).address;
    FAILS(ringweir_listen(p.sender, address, NULL), HOST, address);
    CHECK(ringweir_error_errno() == EADDRINUSE);
    FAILS(ringweir_core_new(p.node, 0, &p.sender), USAGE, "in use");
    CHECK(ringweir_error_errno() == 0);
    free_pair(&p);
}

void test_misuse(void) {
    RUN(a_bad_setting_names_its_key_and_leaves_the_config_whole);
    RUN(a_null_pointer_is_named);
    RUN(a_number_that_is_no_constant_is_refused);
    RUN(a_handle_that_is_zero_or_of_another_kind_or_core_is_refused);
    RUN(a_stale_handle_never_names_its_successor);
    RUN(another_thread_can_only_wake_a_core);
    RUN(a_core_ends_with_its_thread);
    RUN(a_forked_child_s_thread_is_not_taken_for_one_of_the_parent);
    RUN(a_claim_is_committed_or_cancelled_before_anything_else);
    RUN(a_batch_s_function_cannot_use_its_core_or_overstate_a_length);
    RUN(only_the_record_just_read_can_be_retained);
    RUN(a_struct_from_a_later_header_works_and_one_too_short_loses_nothing);
    RUN(the_host_s_refusal_has_its_errno);
}
