# A cluster's whole Flink configuration, of which Ringweir reads a few lines.
env:
  java:
    opts:
      all: >-
        --add-exports=java.base/sun.net.util=ALL-UNNAMED
        --add-opens=java.base/java.lang=ALL-UNNAMED -Dlog4j2.formatMsgNoLookups=true

jobmanager:
  bind-host: 0.0.0.0
  rpc: {address: localhost, port: 6123}
  memory:
    process:
      size: 1600m
  execution.failover-strategy: region

taskmanager:
  numberOfTaskSlots: 4
  data.port: 50100-50200
  memory:
    flink.size: 4g
    managed:
      fraction: 0.4
    jvm-overhead: {min: 192mb, max: 1gb}
    segment-size: 64 KB
    network:
      fraction: 0.15
      max: 9223372036854775807 bytes
  network:
    netty.transport: epoll
    sort-shuffle.min-buffers: 512
    memory:
      buffers-per-channel: 4
      buffer-debloat:
        enabled: true
        target: 500 ms
taskmanager.network.memory.floating-buffers-per-gate: "16"
taskmanager.network.request-backoff.max: 10000

parallelism.default: 8
execution:
  buffer-timeout:
    enabled: true
    interval: 5 ms
  checkpointing:
    interval: 3min
    mode: EXACTLY_ONCE
    unaligned.enabled: no
state.backend.type: rocksdb
state.checkpoints.dir: file:///var/lib/flink/checkpoints
pipeline:
  jars:
    - file:///opt/flink/usrlib/orders.jar
    - file:///opt/flink/usrlib/udfs.jar
  global-job-parameters: {region: north, 2024: leap, ceiling: .inf}
kubernetes.taskmanager.tolerations:
  - {key: dedicated, operator: Equal, value: flink}
classloader.parent-first-patterns.additional: [org.slf4j., com.codahale.]
rest:
  # port: 8081
metrics.scope.tm: <host>.taskmanager.<tm_id>

ringweir:
  cores: [0, 2-3]
  credit.watchdog: off
  link:
    checksums: yes
