/*
 * A core inside an epoll loop, in C11. It writes orders in place, as fast as the peer takes them,
 * and reads each one's echo where it lands.
 *
 *     cc -std=c11 client.c $(pkg-config --cflags --libs ringweir) -o client
 *     ./client ADDRESS
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <ringweir.h>

enum { ORDERS = 200000 };

static _Noreturn void die(const char *message) {
    fprintf(stderr, "client: %s\n", message);
    exit(1);
}

/* Whether the call did its work. A status above 0 means "not now". */
static bool done(ringweir_status status) {
    if (status < 0) die(ringweir_error_message());
    return status == RINGWEIR_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) die("usage: client ADDRESS");

    ringweir_config config;
    ringweir_node node;
    ringweir_core core;
    done(ringweir_config_new(&config));
    done(ringweir_config_set(config, "taskmanager.memory.network.min", "8mb"));
    done(ringweir_node_new(config, &node));
    done(ringweir_config_free(config));
    done(ringweir_core_new(node, 0, &core));

    ringweir_link link;
    ringweir_partition partition;
    ringweir_channel orders;
    ringweir_gate echoes;
    done(ringweir_connect(core, argv[1], NULL, 0, &link));
    done(ringweir_partition_new(core, RINGWEIR_ROUND_ROBIN, &partition));
    done(ringweir_partition_join(core, partition, link, "orders", &orders));
    done(ringweir_gate_new(core, &echoes));
    done(ringweir_gate_join(core, echoes, link, "orders", NULL));

    /* The core is one more descriptor among the loop's own. */
    int epoll = epoll_create1(EPOLL_CLOEXEC), fd;
    done(ringweir_core_fd(core, &fd));
    struct epoll_event ready = {.events = EPOLLIN};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &ready) < 0) die(strerror(errno));

    uint64_t sent = 0, echoed = 0;
    for (bool closed = false; !closed;) {
        /* When the channel is full, RINGWEIR_EVENT_WRITABLE will wake the loop. */
        void *room;
        while (sent < ORDERS && done(ringweir_claim(core, orders, sizeof sent, &room))) {
            memcpy(room, &sent, sizeof sent);
            done(ringweir_commit(core, sizeof sent));
            if (++sent == ORDERS) done(ringweir_finish(core, orders));
        }

        /* Call this last before sleeping, and poll first after it. */
        int64_t timeout_ns;
        done(ringweir_prepare_to_wait(core, &timeout_ns));
        int timeout_ms = timeout_ns < 0 ? -1 : (int)((timeout_ns + 999999) / 1000000);
        if (epoll_wait(epoll, &ready, 1, timeout_ms) < 0 && errno != EINTR) die(strerror(errno));
        done(ringweir_poll(core, RINGWEIR_WAIT_SPIN, 0));

        /* Reading to the end is what gives the peer its credit back. */
        ringweir_item item;
        while (done(ringweir_read(core, echoes, &item, sizeof item))) {
            if (item.kind == RINGWEIR_ITEM_RECORD) {
                if (item.len != sizeof echoed || memcmp(item.data, &echoed, item.len) != 0)
                    die("an echo is out of order");
                echoed++;
            } else if (item.kind == RINGWEIR_ITEM_END) {
                if (item.status != RINGWEIR_OK) die(item.data);
                done(ringweir_link_close(core, link));
            }
        }

        ringweir_event event;
        while (done(ringweir_next_event(core, &event, sizeof event))) {
            bool is_end = event.kind == RINGWEIR_EVENT_FINISHED || event.kind == RINGWEIR_EVENT_CLOSED;
            if (is_end && event.status != RINGWEIR_OK) die(event.message);
            closed |= event.kind == RINGWEIR_EVENT_CLOSED;
        }
    }

    close(epoll);
    done(ringweir_core_free(core));
    done(ringweir_node_free(node));
    printf("%" PRIu64 " orders came back in order\n", echoed);
    return 0;
}
