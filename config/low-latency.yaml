# For the shortest tail, on CPUs that run nothing else. Add `--cores LIST` to pin.

# A written record leaves at once.
execution.buffer-timeout: 0

taskmanager:
  # Announce each credit as it is earned.
  network.credit-model.batch-size: 1

ringweir:
  io:
    # Refuse to start on a slower driver mode, rather than miss the target quietly.
    strict-driver: true
    # A core stays awake through gaps of up to this long.
    spin: 10ms
  link:
    # A quiet channel waits behind less of a busy one.
    batch-size: 128kb
    priority-batch-size: 32kb
