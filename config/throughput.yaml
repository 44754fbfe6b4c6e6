# For bulk data, where a record may wait for others to fill its segment.

execution.buffer-timeout: 10ms

taskmanager:
  memory:
    # Both ends of a link need the same segment size.
    segment-size: 64kb
    # Windows grow out of the spare segments. To register this arena with io_uring, the
    # locked-memory limit (`ulimit -l`) must cover it.
    network.min: 512mb
  network.memory.buffers-per-channel: 4
