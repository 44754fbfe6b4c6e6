/* Each call does what the header says. The protocol itself is tested in Rust. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

static char filler[1000];

/* Writes until the route is full and stays so, and returns how many records it took. */
static size_t fill(pair *p, ringweir_route route) {
    size_t count = 0;
    for (int refusals = 0; refusals < 20;) {
        ringweir_status status = ringweir_send(p->sender, route, filler, sizeof filler);
        CHECK(status >= 0);
        count += status == RINGWEIR_OK;
        refusals = status == RINGWEIR_FULL ? refusals + 1 : 0;
        if (status != RINGWEIR_OK) turn(p);
    }
    return count;
}

static void records_arrive_and_a_channel_and_its_link_end_cleanly_on_each_carrier(void) {
    const char *addresses[] = {NULL, "127.0.0.1:0", "ipc://tests.socket"};
    const char *carriers[] = {"local", "tcp", "ipc"};
    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++) {
        pair p = new_cores(new_config());
        link_up(&p, addresses[i], NULL, RINGWEIR_ROUND_ROBIN);
        ringweir_link_info peer = describe(p.sender, p.dialled);
        CHECK(strcmp(peer.carrier, carriers[i]) == 0 && !peer.certificate);
        CHECK(peer.core == (i == 0 ? 1 : -1) && (i == 1) == !!strstr(peer.address, "127.0.0.1:"));
        CHECK(peer.pid == (i == 2 ? getpid() : -1) && peer.uid == (i == 2 ? geteuid() : (uid_t)-1));

        OK(ringweir_send(p.sender, p.channel, "one", 3));
        OK(ringweir_send(p.sender, p.partition, NULL, 0));
        OK(ringweir_finish(p.sender, p.partition));
        FAILS(ringweir_send(p.sender, p.channel, "late", 4), ENDED, "ended");
        OK(ringweir_partition_free(p.sender, p.partition));

        CHECK(await_event(&p, p.receiver, RINGWEIR_EVENT_READABLE).gate == p.gate);
        CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), "one"));
        CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), ""));
        ringweir_item end = await_item(&p, RINGWEIR_ITEM_END);
        CHECK(end.status == RINGWEIR_OK && strcmp(end.data, "") == 0);
        ringweir_event event = await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED);
        CHECK(event.status == RINGWEIR_OK && event.channel == p.channel && event.link == p.dialled);
        CHECK(event.partition == p.partition && strcmp(event.name, "a") == 0 && !*event.message);

        OK(ringweir_link_close(p.sender, p.dialled));
        event = await_event(&p, p.receiver, RINGWEIR_EVENT_CLOSED);
        CHECK(event.status == RINGWEIR_OK && event.link == p.accepted);
        free_pair(&p);
    }
}

static void a_paused_channel_fills_stalls_and_goes_on_with_nothing_lost(void) {
    ringweir_config config = new_config();
    OK(ringweir_config_set(config, "ringweir.credit.watchdog", "20ms"));
    pair p = new_cores(config);
    link_up(&p, "127.0.0.1:0", NULL, RINGWEIR_ROUND_ROBIN);
    OK(ringweir_gate_set_paused(p.receiver, p.gate, 0, true));

    size_t count = fill(&p, p.channel);
    ringweir_item item;
    CHECK(ringweir_read(p.receiver, p.gate, &item, sizeof item) == RINGWEIR_EMPTY);
    ringweir_event event = await_event(&p, p.receiver, RINGWEIR_EVENT_RECEIVE_STALLED);
    CHECK(event.link == p.accepted && strcmp(event.name, "a") == 0 && *event.message);
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_SEND_STALLED).link == p.dialled);
    count += fill(&p, p.channel);

    OK(ringweir_gate_set_paused(p.receiver, p.gate, 0, false));
    while (count--) CHECK(await_item(&p, RINGWEIR_ITEM_RECORD).len == sizeof filler);
    event = await_event(&p, p.sender, RINGWEIR_EVENT_WRITABLE);
    CHECK(event.channel == p.channel && event.partition == p.partition);
    OK(ringweir_finish(p.sender, p.channel));
    CHECK(await_item(&p, RINGWEIR_ITEM_END).status == RINGWEIR_OK);
    free_pair(&p);
}

static pair with_two_channels(uint32_t routing) {
    pair p = new_cores(new_config());
    uint32_t index;
    link_up(&p, "127.0.0.1:0", NULL, routing);
    OK(ringweir_partition_join(p.sender, p.partition, p.dialled, "b", NULL));
    /* A join that fails takes no number. */
    FAILS(ringweir_gate_join(p.receiver, p.gate, p.accepted, "a", &index), USAGE, "\"a\"");
    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "b", &index));
    CHECK(index == 1);
    return p;
}

static void a_partition_routes_as_it_was_made_to(void) {
    /* Both channels get a record: by turns, by the least backlog, or from one broadcast. */
    for (uint32_t routing = RINGWEIR_ROUND_ROBIN; routing <= RINGWEIR_BROADCAST; routing++) {
        pair p = with_two_channels(routing);
        OK(ringweir_send(p.sender, p.partition, "x", 1));
        if (routing != RINGWEIR_BROADCAST) OK(ringweir_send(p.sender, p.partition, "x", 1));
        uint32_t first = await_item(&p, RINGWEIR_ITEM_RECORD).index;
        CHECK(await_item(&p, RINGWEIR_ITEM_RECORD).index == 1 - first);
        free_pair(&p);
    }
}

static size_t fill_numbered(void *first, size_t index, void *room) {
    size_t number = *(size_t *)first + index;
    memcpy(room, &number, sizeof number);
    return sizeof number + number % 50;
}

static void a_batch_stops_at_backpressure_and_goes_on_from_there(void) {
    enum { RECORDS = 300000 };
    pair p = new_pair();
    size_t sent = 0, read = 0, written, number, refusals = 0;
    while (sent < RECORDS) {
        ringweir_status status = ringweir_write_batch(p.sender, &p.channel, 1, RECORDS - sent, 64,
                                                      fill_numbered, &sent, &written);
        sent += written;
        CHECK(sent == RECORDS ? status == RINGWEIR_OK : status > 0);
        refusals += status > 0;
        for (turn(&p); read < sent; read++) {
            ringweir_item item = await_item(&p, RINGWEIR_ITEM_RECORD);
            memcpy(&number, item.data, sizeof number);
            CHECK(number == read && item.len == sizeof number + read % 50);
        }
    }
    CHECK(refusals > 0);

    ringweir_route routes[3] = {0, p.channel, p.gate};
    OK(ringweir_partition_join(p.sender, p.partition, p.dialled, "b", &routes[0]));
    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "b", NULL));
    sent = 0;
    FAILS(ringweir_write_batch(p.sender, routes, 3, 3, 64, fill_numbered, &sent, &written), HANDLE, "gate");
    CHECK(written == 2);
    for (int i = 0; i < 2; i++) {
        ringweir_item item = await_item(&p, RINGWEIR_ITEM_RECORD);
        CHECK(item.len == sizeof number + 1 - item.index);
    }
    free_pair(&p);
}

static void a_lag_limit_ends_the_channel_that_holds_up_a_broadcast(void) {
    pair p = new_cores(new_config());
    link_up(&p, "127.0.0.1:0", NULL, RINGWEIR_BROADCAST);
    fill(&p, p.partition);
    OK(ringweir_partition_set_lag_limit(p.sender, p.partition, 1000000));
    while (ringweir_send(p.sender, p.partition, filler, sizeof filler) >= 0) turn(&p);
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED).status == RINGWEIR_ERR_LAGGED);
    free_pair(&p);
}

static void a_broadcast_that_skips_never_waits_and_its_gaps_add_up(void) {
    enum { RECORDS = 5000 };
    pair p = new_cores(new_config());
    link_up(&p, "127.0.0.1:0", NULL, RINGWEIR_BROADCAST_SKIPPING);
    for (int i = 0; i < RECORDS; i++) OK(ringweir_send(p.sender, p.partition, filler, sizeof filler));

    ringweir_item item = {0};
    uint64_t read = 0;
    while (item.kind != RINGWEIR_ITEM_SKIPPED) {
        if (ringweir_read(p.receiver, p.gate, &item, sizeof item) != RINGWEIR_OK) turn(&p);
        else read += item.kind == RINGWEIR_ITEM_RECORD;
    }
    CHECK(read > 0 && item.value == RECORDS - read && item.skipped_signals == 0);

    item.skipped_signals = 3;
    OK(ringweir_emit(p.sender, p.channel, &item, sizeof item));
    item = await_item(&p, RINGWEIR_ITEM_SKIPPED);
    CHECK(item.value == RECORDS - read && item.skipped_signals == 3);
    free_pair(&p);
}

static void a_large_record_goes_in_pieces_and_comes_in_chunks(void) {
    enum { LEN = 6 << 20 };
    unsigned char *record = malloc(LEN);
    for (size_t i = 0; i < LEN; i++) record[i] = (unsigned char)(i % 251);
    pair p = new_pair();
    size_t written = 0, read = 0, taken;
    FAILS(ringweir_write_record(p.sender, p.channel, record, 1, &taken), USAGE, "no record is begun");

    OK(ringweir_begin_record(p.sender, p.channel, LEN));
    FAILS(ringweir_send(p.sender, p.channel, "x", 1), USAGE, "complete it first");
    while (read < LEN) {
        if (ringweir_write_record(p.sender, p.channel, record + written, LEN - written, &taken) == 0)
            written += taken;
        ringweir_item chunk = await_item(&p, RINGWEIR_ITEM_CHUNK);
        CHECK(memcmp(chunk.data, record + read, chunk.len) == 0);
        read += chunk.len;
        CHECK(chunk.flags == (read == LEN ? RINGWEIR_LAST_CHUNK : 0u));
    }
    ringweir_record last;
    OK(ringweir_retain(p.receiver, p.gate, &last));
    FAILS(ringweir_forward(p.sender, p.channel, last), USAGE, "only a part");
    OK(ringweir_release(last));
    free(record);
    free_pair(&p);
}

static void signals_keep_their_place_unless_they_have_priority(void) {
    pair p = new_pair();
    OK(ringweir_channel_set_priority(p.sender, p.channel, true));
    OK(ringweir_send(p.sender, p.channel, "one", 3));
    OK(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_WATERMARK, .value = (uint64_t)-5));
    OK(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_USER_EVENT, .data = "mine", .len = 4));
    FAILS(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_USER_EVENT, .data = filler, .len = 33), USAGE, "32");
    OK(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_BARRIER, .flags = RINGWEIR_PRIORITY, .value = 9));
    OK(ringweir_finish(p.sender, p.channel));
    await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED);

    ringweir_item barrier = await_item(&p, RINGWEIR_ITEM_BARRIER);
    CHECK(barrier.value == 9 && barrier.flags == RINGWEIR_PRIORITY && barrier.passed == 1);
    CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), "one"));
    CHECK((int64_t)await_item(&p, RINGWEIR_ITEM_WATERMARK).value == -5);
    CHECK(holds(await_item(&p, RINGWEIR_ITEM_USER_EVENT), "mine"));
    free_pair(&p);
}

static void a_signal_to_a_partition_reaches_all_of_its_channels(void) {
    pair p = new_pair();
    OK(ringweir_partition_join(p.sender, p.partition, p.dialled, "b", NULL));
    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "b", NULL));
    OK(EMIT(p.sender, p.partition, .kind = RINGWEIR_ITEM_WATERMARK, .value = 5));
    uint32_t first = await_item(&p, RINGWEIR_ITEM_WATERMARK).index;
    CHECK(await_item(&p, RINGWEIR_ITEM_WATERMARK).index != first);
    free_pair(&p);
}

static void an_abort_gives_up_a_finish_that_the_receiver_holds_up(void) {
    pair p = new_pair();
    fill(&p, p.channel);
    OK(ringweir_finish(p.sender, p.channel));
    OK(ringweir_channel_abort(p.sender, p.channel));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED).status == RINGWEIR_ERR_ABORTED);
    free_pair(&p);
}

static void an_aligned_barrier_is_resumed_or_cancelled_by_either_end(void) {
    pair p = new_pair();
    FAILS(EMIT(p.sender, p.channel, .kind = RINGWEIR_ITEM_BARRIER_ALIGNED, .value = 1), HANDLE,
          "in place of a partition");
    OK(EMIT(p.sender, p.partition, .kind = RINGWEIR_ITEM_BARRIER_ALIGNED, .value = 1));
    OK(ringweir_send(p.sender, p.channel, "after", 5));
    CHECK(await_item(&p, RINGWEIR_ITEM_BARRIER_ALIGNED).value == 1);
    OK(ringweir_gate_resume_barrier(p.receiver, p.gate));
    CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), "after"));

    /* With a channel that never gets them, barriers never align. */
    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "absent", NULL));
    for (uint64_t number = 2; number <= 3; number++) {
        ringweir_item item;
        OK(EMIT(p.sender, p.partition, .kind = RINGWEIR_ITEM_BARRIER_ALIGNED, .value = number));
        for (int i = 0; i < 50; i++) {
            turn(&p);
            CHECK(ringweir_read(p.receiver, p.gate, &item, sizeof item) == RINGWEIR_EMPTY);
        }
        if (number == 2)
            OK(ringweir_gate_cancel_barrier(p.receiver, p.gate, number));
        else
            OK(EMIT(p.sender, p.partition, .kind = RINGWEIR_ITEM_BARRIER_CANCELLED, .value = number));
        CHECK(await_item(&p, RINGWEIR_ITEM_BARRIER_CANCELLED).value == number);
    }
    free_pair(&p);
}

static void *release(void *record) {
    OK(ringweir_release(*(ringweir_record *)record));
    return NULL;
}

static void a_retained_record_stays_in_place_past_its_node_and_is_released_anywhere(void) {
    pair p = new_pair();
    OK(ringweir_send(p.sender, p.channel, "kept", 4));
    ringweir_item kept = await_item(&p, RINGWEIR_ITEM_RECORD);
    /* The loan survives a poll, and the growth of the core's tables. */
    turn(&p);
    ringweir_gate gate;
    for (int i = 0; i < 5; i++) OK(ringweir_gate_new(p.receiver, &gate));
    ringweir_record record;
    OK(ringweir_retain(p.receiver, p.gate, &record));

    for (int i = 0; i < 5000; i++) {
        OK(ringweir_send(p.sender, p.channel, filler, sizeof filler));
        await_item(&p, RINGWEIR_ITEM_RECORD);
    }
    OK(ringweir_forward(p.sender, p.channel, record));
    CHECK(holds(await_item(&p, RINGWEIR_ITEM_RECORD), "kept"));
    free_pair(&p);

    CHECK(holds(kept, "kept"));
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, release, &record) == 0 && pthread_join(thread, NULL) == 0);
}

static void every_end_but_a_finish_is_an_error_with_its_cause(void) {
    pair p = new_pair();
    OK(ringweir_channel_abort(p.sender, p.channel));
    OK(ringweir_channel_abort(p.sender, p.channel));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED).status == RINGWEIR_ERR_ABORTED);
    ringweir_item end = await_item(&p, RINGWEIR_ITEM_END);
    CHECK(end.status == RINGWEIR_ERR_ABORTED && strstr(end.data, "\"a\"") && strlen(end.data) == end.len);

    OK(ringweir_partition_join(p.sender, p.partition, p.dialled, "unwanted", NULL));
    ringweir_event event;
    do event = await_event(&p, p.receiver, RINGWEIR_EVENT_OFFERED);
    while (strcmp(event.name, "unwanted") != 0);
    OK(ringweir_link_refuse_offer(p.receiver, event.link, event.name));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_FINISHED).status == RINGWEIR_ERR_REJECTED);

    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "unknown", NULL));
    event = await_event(&p, p.sender, RINGWEIR_EVENT_REQUESTED);
    OK(ringweir_link_refuse_request(p.sender, event.link, event.name));
    end = await_item(&p, RINGWEIR_ITEM_END);
    CHECK(end.status == RINGWEIR_ERR_REJECTED && end.index == 1);

    OK(ringweir_gate_join(p.receiver, p.gate, p.accepted, "wanted", NULL));
    event = await_event(&p, p.sender, RINGWEIR_EVENT_REQUESTED);
    OK(ringweir_partition_join_requested(p.sender, p.partition, p.dialled, event.name, NULL));
    FAILS(ringweir_partition_join_requested(p.sender, p.partition, p.dialled, "unknown", NULL),
          ABORTED, "its receiver left");

    OK(ringweir_link_abort(p.receiver, p.accepted, "not today"));
    event = await_event(&p, p.sender, RINGWEIR_EVENT_CLOSED);
    CHECK(event.status == RINGWEIR_ERR_REJECTED && strstr(event.message, "not today"));
    free_pair(&p);
}

/* A C program does not ignore SIGPIPE, as a Rust one does, so one here would end the test. */
static void a_link_whose_sockets_break_is_interrupted_and_resumes(void) {
    pair p = new_pair();
    OK(ringweir_send(p.sender, p.channel, "before", 6));
    await_item(&p, RINGWEIR_ITEM_RECORD);
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_storage peer;
        socklen_t len = sizeof peer;
        if (getpeername(fd, (struct sockaddr *)&peer, &len) == 0 && peer.ss_family == AF_INET)
            shutdown(fd, SHUT_WR);
    }
    OK(ringweir_send(p.sender, p.channel, filler, sizeof filler));
    OK(ringweir_flush(p.sender));

    ringweir_event event = await_event(&p, p.sender, RINGWEIR_EVENT_INTERRUPTED);
    CHECK(event.link == p.dialled && event.status == RINGWEIR_ERR_LINK_LOST);
    CHECK(event.system_errno == (strstr(event.message, strerror(EPIPE)) ? EPIPE : 0));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_RESUMED).link == p.dialled);
    CHECK(await_item(&p, RINGWEIR_ITEM_RECORD).len == sizeof filler);
    free_pair(&p);
}

static void a_dial_can_ask_for_a_core(void) {
    pair p = new_cores(new_config());
    char *address;
    OK(ringweir_listen(p.sender, "127.0.0.1:0", &address));
    ringweir_dial_options dial = {.flags = RINGWEIR_DIAL_CORE, .core = 1};
    OK(ringweir_connect(p.sender, address, &dial, sizeof dial, &p.dialled));
    await_event(&p, p.receiver, RINGWEIR_EVENT_ACCEPTED);

    dial.core = 7;
    OK(ringweir_connect(p.sender, address, &dial, sizeof dial, &p.dialled));
    ringweir_event event = await_event(&p, p.sender, RINGWEIR_EVENT_TURNED_AWAY);
    CHECK(event.status < 0 && strstr(event.name, "127.0.0.1:") && *event.message);
    free(address);
    free_pair(&p);
}

static void a_dial_that_is_kept_up_outlasts_its_links_and_its_peer_s_absence(void) {
    ringweir_config config = new_config();
    OK(ringweir_config_set(config, "ringweir.link.connect-timeout", "300ms"));
    pair p = new_cores(config);
    const char *address = "ipc://kept.socket";
    ringweir_dial_options options = {.label = "subscriber"};
    ringweir_dial dial;
    OK(ringweir_listen(p.receiver, address, NULL));
    OK(ringweir_keep_connected(p.sender, address, &options, sizeof options, &dial));
    ringweir_event first = await_event(&p, p.sender, RINGWEIR_EVENT_CONNECTED);
    p.accepted = await_event(&p, p.receiver, RINGWEIR_EVENT_ACCEPTED).link;
    CHECK(first.dial == dial && strcmp(describe(p.receiver, p.accepted).label, "subscriber") == 0);

    OK(ringweir_stop_listening(p.receiver, address));
    FAILS(ringweir_stop_listening(p.receiver, address), USAGE, "does not listen");
    OK(ringweir_link_abort(p.receiver, p.accepted, "restarting"));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_CLOSED).link == first.link);
    ringweir_event failed = await_event(&p, p.sender, RINGWEIR_EVENT_DIAL_FAILED);
    CHECK(failed.dial == dial && failed.status == RINGWEIR_ERR_UNREACHABLE);
    CHECK(failed.system_errno == ENOENT);

    OK(ringweir_listen(p.receiver, address, NULL));
    ringweir_event second = await_event(&p, p.sender, RINGWEIR_EVENT_CONNECTED);
    CHECK(second.dial == dial && second.link != first.link);
    OK(ringweir_stop_dialling(p.sender, dial));
    FAILS(ringweir_stop_dialling(p.sender, dial), HANDLE, "stopped");
    OK(ringweir_link_close(p.sender, second.link));
    CHECK(await_event(&p, p.sender, RINGWEIR_EVENT_CLOSED).status == RINGWEIR_OK);
    free_pair(&p);
}

static void under_tls_a_link_has_its_peer_s_certificate(void) {
    ringweir_config config = new_config();
    OK(ringweir_config_set_tls(config, "node.pem", "node.key", "node.pem"));
    pair p = new_cores(config);
    link_up(&p, "127.0.0.1:0", &(ringweir_dial_options){.server_name = "node.test"}, RINGWEIR_ROUND_ROBIN);

    char expected[4096];
    FILE *file = fopen("node.der", "rb");
    size_t expected_len = fread(expected, 1, sizeof expected, file);
    fclose(file);
    ringweir_link_info peer = describe(p.receiver, p.accepted);
    CHECK(peer.certificate_len == expected_len && !memcmp(peer.certificate, expected, expected_len));
    free_pair(&p);
}

static void a_file_sets_keys_and_the_metrics_show_them(void) {
    FILE *file = fopen("config.yaml", "w");
    fputs("taskmanager.memory.segment-size: 16kb\nringweir.drivre: epoll\n", file);
    fclose(file);
    ringweir_config config = new_config();
    char *text;
    OK(ringweir_config_read_file(config, "config.yaml", &text));
    CHECK(strstr(text, "ringweir.drivre"));
    free(text);

    pair p = new_cores(config);
    size_t bytes;
    OK(ringweir_core_segment_size(p.sender, &bytes));
    OK(ringweir_node_metrics(p.node, &text));
    CHECK(bytes == 16384 && strstr(text, "\nringweir_arena_segments 256\n"));
    free(text);
    free_pair(&p);
}

void test_traffic(void) {
    RUN(records_arrive_and_a_channel_and_its_link_end_cleanly_on_each_carrier);
    RUN(a_paused_channel_fills_stalls_and_goes_on_with_nothing_lost);
    RUN(a_partition_routes_as_it_was_made_to);
    RUN(a_batch_stops_at_backpressure_and_goes_on_from_there);
    RUN(a_lag_limit_ends_the_channel_that_holds_up_a_broadcast);
    RUN(a_broadcast_that_skips_never_waits_and_its_gaps_add_up);
    RUN(a_large_record_goes_in_pieces_and_comes_in_chunks);
    RUN(signals_keep_their_place_unless_they_have_priority);
    RUN(a_signal_to_a_partition_reaches_all_of_its_channels);
    RUN(an_abort_gives_up_a_finish_that_the_receiver_holds_up);
    RUN(an_aligned_barrier_is_resumed_or_cancelled_by_either_end);
    RUN(a_retained_record_stays_in_place_past_its_node_and_is_released_anywhere);
    RUN(every_end_but_a_finish_is_an_error_with_its_cause);
    RUN(a_link_whose_sockets_break_is_interrupted_and_resumes);
    RUN(a_dial_can_ask_for_a_core);
    RUN(a_dial_that_is_kept_up_outlasts_its_links_and_its_peer_s_absence);
    RUN(under_tls_a_link_has_its_peer_s_certificate);
    RUN(a_file_sets_keys_and_the_metrics_show_them);
}
