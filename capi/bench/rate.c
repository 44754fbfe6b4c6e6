/*
 * Moves 64 B records from one process to another, and prints how many arrived in a second.
 * rate.rs is the same program in Rust, and scripts/measure-c compares them.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <ringweir.h>

/* The records in each ringweir_write_batch(). With 0, each has a claim and a commit. */
#ifndef BATCH
#define BATCH 0
#endif

enum { WORDS = 8 };

static double start;

static _Noreturn void die(const char *message) {
    fprintf(stderr, "rate: %s\n", message);
    exit(1);
}

static bool done(ringweir_status status) {
    if (status < 0) die(ringweir_error_message());
    return status == RINGWEIR_OK;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Polls once, and returns whether the link has closed. */
static bool turn(ringweir_core core, ringweir_gate gate) {
    done(ringweir_poll(core, RINGWEIR_WAIT_SPIN, 0));
    ringweir_event event;
    while (done(ringweir_next_event(core, &event, sizeof event))) {
        if (event.kind == RINGWEIR_EVENT_CLOSED) {
            if (event.status != RINGWEIR_OK) die(event.message);
            return true;
        }
        if (event.kind == RINGWEIR_EVENT_OFFERED) {
            done(ringweir_gate_join(core, gate, event.link, event.name, NULL));
            start = now();
        }
    }
    return false;
}

static size_t fill(void *first, size_t index, void *room) {
    uint64_t number = *(uint64_t *)first + index;
#pragma GCC unroll 8
    for (uint64_t i = 0; i < WORDS; i++) memcpy((char *)room + 8 * i, &(uint64_t){number + i}, 8);
    return 8 * WORDS;
}

static void send_all(ringweir_core core, const char *address, size_t count, uint64_t records,
                     size_t batch) {
    ringweir_link link;
    ringweir_partition partition;
    ringweir_channel *channels = calloc(count + batch, sizeof *channels);
    done(ringweir_connect(core, address, NULL, 0, &link));
    done(ringweir_partition_new(core, RINGWEIR_ROUND_ROBIN, &partition));
    for (size_t i = 0; i < count; i++) {
        char name[24];
        snprintf(name, sizeof name, "%zu", i);
        done(ringweir_partition_join(core, partition, link, name, &channels[i]));
    }
    /* The channels take turns, and a batch may start at any of them. */
    for (size_t i = 0; i < batch; i++) channels[count + i] = channels[i];
    for (uint64_t sent = 0; batch > 0 && sent < records;) {
        size_t wanted = records - sent < batch ? records - sent : batch, written;
        ringweir_route *routes = channels + sent % count;
        if (!done(ringweir_write_batch(core, routes, wanted, wanted, 8 * WORDS, fill, &sent, &written)))
            turn(core, 0);
        sent += written;
    }
    for (uint64_t sent = 0, next = 0; batch == 0 && sent < records;) {
        void *room;
        if (!done(ringweir_claim(core, channels[next], 8 * WORDS, &room))) {
            turn(core, 0);
            continue;
        }
        done(ringweir_commit(core, fill(&sent, 0, room)));
        sent++;
        next = next + 1 == count ? 0 : next + 1;
    }
    done(ringweir_finish(core, partition));
    done(ringweir_link_close(core, link));
    while (!turn(core, 0)) {}
    free(channels);
}

static void receive_all(ringweir_core core, const char *address, uint64_t records) {
    char *bound;
    done(ringweir_listen(core, address, &bound));
    printf("listening on %s\n", bound);
    fflush(stdout);
    free(bound);
    ringweir_gate gate;
    done(ringweir_gate_new(core, &gate));
    uint64_t received = 0, sum = 0;
    for (bool closed = false; !closed;) {
        closed = turn(core, gate);
        ringweir_item item;
        while (done(ringweir_read(core, gate, &item, sizeof item))) {
            if (item.kind != RINGWEIR_ITEM_RECORD) continue;
            if (item.len != 8 * WORDS) die("a record has the wrong size");
#pragma GCC unroll 8
            for (size_t i = 0; i < WORDS; i++) {
                uint64_t word;
                memcpy(&word, (const char *)item.data + 8 * i, 8);
                sum += word;
            }
            received++;
        }
    }
    if (received != records || sum != WORDS / 2 * records * (records + WORDS - 2))
        die("records were lost or changed");
    printf("%.0f\n", (double)records / (now() - start));
}

int main(int argc, char **argv) {
    if (argc != 6) die("usage: rate send|receive ADDRESS CPU CHANNELS RECORDS");
    ringweir_config config;
    ringweir_node node;
    ringweir_core core;
    done(ringweir_config_new(&config));
    done(ringweir_config_set(config, "ringweir.cores", argv[3]));
    done(ringweir_node_new(config, &node));
    done(ringweir_core_new(node, 0, &core));
    uint64_t records = strtoull(argv[5], NULL, 10);
    if (strcmp(argv[1], "send") == 0)
        send_all(core, argv[2], strtoul(argv[4], NULL, 10), records, BATCH);
    else
        receive_all(core, argv[2], records);
    return 0;
}
