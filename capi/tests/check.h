/* What the tests of the C API share. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ringweir.h>

#define CHECK(condition)                                                                         \
    do {                                                                                         \
        if (!(condition)) {                                                                      \
            fprintf(stderr, "%s:%d: failed: %s\nthe last error: %s\n", __FILE__, __LINE__,       \
                    #condition, ringweir_error_message());                                       \
            abort();                                                                             \
        }                                                                                        \
    } while (0)

#define OK(call) CHECK((call) == RINGWEIR_OK)

/* The call returns the error RINGWEIR_ERR_<status>, and its message has `words`. */
#define FAILS(call, status, words) \
    CHECK((call) == RINGWEIR_ERR_##status && strstr(ringweir_error_message(), words))

#define EMIT(core, route, ...) \
    ringweir_emit(core, route, &(ringweir_item){__VA_ARGS__}, sizeof(ringweir_item))

#define RUN(test) (puts(#test), test())

/* Two cores of one node on this thread, and a link over which the first sends the channel "a". */
typedef struct {
    ringweir_node node;
    ringweir_core sender, receiver;
    ringweir_link dialled, accepted;
    ringweir_partition partition;
    ringweir_channel channel;
    ringweir_gate gate;
} pair;

/* A small arena, two cores, and the driver under test. */
ringweir_config new_config(void);
/* Frees the config. */
ringweir_node new_node(ringweir_config config);
/* The cores alone. */
pair new_cores(ringweir_config config);
/* Adds the link, over `address` or within the node if that is NULL, and the channel. */
void link_up(pair *p, const char *address, const ringweir_dial_options *dial, uint32_t routing);
/* Over TCP, with the defaults. */
pair new_pair(void);
void free_pair(pair *p);

void turn(pair *p);
/* Polls until `core` raises an event of this kind, and passes over its others. */
ringweir_event await_event(pair *p, ringweir_core core, ringweir_event_kind kind);
/* Polls until the gate has an item, which must be of this kind. */
ringweir_item await_item(pair *p, ringweir_item_kind kind);
/* Who is at the far end. */
ringweir_link_info describe(ringweir_core core, ringweir_link link);
bool holds(ringweir_item item, const char *text);

void test_misuse(void);
void test_traffic(void);

#endif
