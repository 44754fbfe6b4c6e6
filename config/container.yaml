# For a container with a memory limit and a CPU quota.

taskmanager:
  memory:
    # The arena is a fifth of the container's memory limit.
    flink.size: auto
    network:
      fraction: 0.2
      min: 64mb
      max: 1gb
  network.memory:
    # More credit in hand keeps senders going while the receiver is throttled.
    buffers-per-channel: 8
    floating-buffers-per-gate: 16

ringweir:
  # Spinning would spend the CPU quota.
  io.spin: 0
