/* Runs the tests of the C API, with the driver that is its argument. scripts/test-c builds it. */
#include "check.h"

static const char *driver;

ringweir_config new_config(void) {
    ringweir_config config;
    OK(ringweir_config_new(&config));
    OK(ringweir_config_set(config, "ringweir.driver", driver));
    OK(ringweir_config_set(config, "ringweir.cores", "2 unpinned"));
    OK(ringweir_config_set(config, "taskmanager.memory.network.min", "4mb"));
    return config;
}

ringweir_node new_node(ringweir_config config) {
    ringweir_node node;
    OK(ringweir_node_new(config, &node));
    OK(ringweir_config_free(config));
    return node;
}

pair new_cores(ringweir_config config) {
    pair p = {.node = new_node(config)};
    OK(ringweir_core_new(p.node, 0, &p.sender));
    OK(ringweir_core_new(p.node, 1, &p.receiver));
    return p;
}

void link_up(pair *p, const char *address, const ringweir_dial_options *dial, uint32_t routing) {
    if (address) {
        char *bound;
        OK(ringweir_listen(p->receiver, address, &bound));
        OK(ringweir_connect(p->sender, bound, dial, sizeof *dial, &p->dialled));
        free(bound);
    } else {
        OK(ringweir_connect_local(p->sender, 1, &p->dialled));
    }
    p->accepted = await_event(p, p->receiver, RINGWEIR_EVENT_ACCEPTED).link;
    CHECK(await_event(p, p->sender, RINGWEIR_EVENT_CONNECTED).link == p->dialled);
    OK(ringweir_partition_new(p->sender, routing, &p->partition));
    OK(ringweir_partition_join(p->sender, p->partition, p->dialled, "a", &p->channel));
    OK(ringweir_gate_new(p->receiver, &p->gate));
    OK(ringweir_gate_join(p->receiver, p->gate, p->accepted, "a", NULL));
}

pair new_pair(void) {
    pair p = new_cores(new_config());
    link_up(&p, "127.0.0.1:0", NULL, RINGWEIR_ROUND_ROBIN);
    return p;
}

void free_pair(pair *p) {
    OK(ringweir_node_free(p->node));
    OK(ringweir_core_free(p->sender));
    OK(ringweir_core_free(p->receiver));
}

void turn(pair *p) {
    OK(ringweir_poll(p->sender, RINGWEIR_WAIT_SLEEP, 50000));
    OK(ringweir_poll(p->receiver, RINGWEIR_WAIT_SLEEP, 50000));
}

ringweir_event await_event(pair *p, ringweir_core core, ringweir_event_kind kind) {
    for (ringweir_event event;;) {
        ringweir_status status = ringweir_next_event(core, &event, sizeof event);
        if (status == RINGWEIR_OK && event.kind == kind) return event;
        CHECK(status >= 0);
        if (status == RINGWEIR_EMPTY) turn(p);
    }
}

ringweir_item await_item(pair *p, ringweir_item_kind kind) {
    ringweir_item item;
    ringweir_status status;
    while ((status = ringweir_read(p->receiver, p->gate, &item, sizeof item)) == RINGWEIR_EMPTY) turn(p);
    CHECK(status == RINGWEIR_OK && item.kind == kind);
    return item;
}

ringweir_link_info describe(ringweir_core core, ringweir_link link) {
    ringweir_link_info info;
    OK(ringweir_link_describe(core, link, &info, sizeof info));
    return info;
}

bool holds(ringweir_item item, const char *text) {
    return item.len == strlen(text) && memcmp(item.data, text, item.len) == 0;
}

/* Compiled programs have these built in, so none may change. A struct may only grow. */
_Static_assert(offsetof(ringweir_event, reserved) == 68, "ringweir_event");
_Static_assert(offsetof(ringweir_item, status) == 52, "ringweir_item");
_Static_assert(offsetof(ringweir_dial_options, label) == 16, "ringweir_dial_options");
_Static_assert(offsetof(ringweir_link_info, gid) == 52, "ringweir_link_info");

int main(int argc, char **argv) {
    CHECK(argc == 2 && strchr(ringweir_version(), '.'));
    driver = argv[1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    test_traffic();
    test_misuse();
    return 0;
}
