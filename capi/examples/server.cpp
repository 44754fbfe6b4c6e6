// An echo server in C++17. Each channel that a peer offers is sent back under the same name, with no
// copy. It serves one link, and ends.
//
//     c++ -std=c++17 server.cpp $(pkg-config --cflags --libs ringweir) -o server
//     ./server 127.0.0.1:7000
#include <cstdlib>
#include <iostream>
#include <list>
#include <optional>
#include <stdexcept>

#include <ringweir.h>

// Whether the call did its work. A status above 0 means "not now".
static bool done(ringweir_status status) {
    if (status < 0) throw std::runtime_error(ringweir_error_message());
    return status == RINGWEIR_OK;
}

// Owns a handle.
template <ringweir_status (&Free)(uint64_t)> struct Owned {
    uint64_t handle = 0;
    Owned() = default;
    Owned(const Owned &) = delete;
    Owned &operator=(const Owned &) = delete;
    ~Owned() {
        if (handle) Free(handle);
    }
};

// A gate for each channel, so that a peer that stops reading one echo holds up only that one.
class Echo {
    ringweir_core core;
    ringweir_gate gate = 0;
    ringweir_partition partition = 0;
    // A record that was read, and that the way back has had no room for yet.
    std::optional<Owned<ringweir_release>> held;

  public:
    Echo(ringweir_core core_, ringweir_link link, const char *name) : core(core_) {
        done(ringweir_gate_new(core, &gate));
        done(ringweir_gate_join(core, gate, link, name, nullptr));
        done(ringweir_partition_new(core, RINGWEIR_ROUND_ROBIN, &partition));
        done(ringweir_partition_join(core, partition, link, name, nullptr));
    }

    ~Echo() {
        ringweir_gate_free(core, gate);
        ringweir_partition_free(core, partition);
    }

    // Moves all that can move now, and returns whether the channel is over.
    bool pump(uint64_t &echoed) {
        for (ringweir_item item;;) {
            if (held) {
                if (!done(ringweir_forward(core, partition, held->handle))) return false;
                held.reset();
                echoed++;
            }
            if (!done(ringweir_read(core, gate, &item, sizeof item))) return false;
            if (item.kind == RINGWEIR_ITEM_RECORD) {
                done(ringweir_retain(core, gate, &held.emplace().handle));
            } else if (item.kind == RINGWEIR_ITEM_CHUNK) {
                throw std::runtime_error("a record is larger than a segment");
            } else if (item.kind == RINGWEIR_ITEM_END) {
                // Only a clean end is passed on as one. Freeing the partition breaks the echo.
                if (item.status == RINGWEIR_OK) done(ringweir_finish(core, partition));
                return true;
            }
        }
    }
};

int main(int argc, char **argv) try {
    if (argc != 2) throw std::runtime_error("usage: server ADDRESS");

    Owned<ringweir_config_free> config;
    Owned<ringweir_node_free> node;
    Owned<ringweir_core_free> core;
    done(ringweir_config_new(&config.handle));
    done(ringweir_node_new(config.handle, &node.handle));
    done(ringweir_core_new(node.handle, 0, &core.handle));

    char *address;
    done(ringweir_listen(core.handle, argv[1], &address));
    std::cout << "listening on " << address << std::endl;
    std::free(address);

    std::list<Echo> echoes;
    uint64_t echoed = 0;
    for (bool closed = false; !closed;) {
        done(ringweir_poll(core.handle, RINGWEIR_WAIT_ADAPTIVE, RINGWEIR_FOREVER));
        for (ringweir_event event; done(ringweir_next_event(core.handle, &event, sizeof event));) {
            if (event.kind == RINGWEIR_EVENT_OFFERED) {
                echoes.emplace_back(core.handle, event.link, event.name);
            } else if (event.kind == RINGWEIR_EVENT_CLOSED) {
                if (event.status != RINGWEIR_OK) throw std::runtime_error(event.message);
                closed = true;
            }
        }
        echoes.remove_if([&](Echo &echo) { return echo.pump(echoed); });
    }
    std::cout << echoed << " records echoed" << std::endl;
} catch (const std::exception &error) {
    std::cerr << "server: " << error.what() << std::endl;
    return 1;
}
