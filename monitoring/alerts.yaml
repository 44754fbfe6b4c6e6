# Prometheus alert rules for Ringweir nodes. docs/operating.md says what to do about each.
groups:
  - name: ringweir
    rules:
      # A target counts as a node if it answered as one in the last day, whatever its job is called.
      - alert: RingweirNodeUnreachable
        expr: up == 0 and on (job, instance) last_over_time(ringweir_node_info[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: RingweirChannelStalled
        expr: ringweir_channel_stalled == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'Channel {{ printf "%q" $labels.channel }} is stalled: {{ $labels.cause }}.'

      # Those past the limit on series, or all of them where the channels' series are dropped.
      - alert: RingweirUnnamedChannelsStalled
        expr: >
          sum by (job, instance) (ringweir_stalled_channels)
          - (sum by (job, instance) (ringweir_channel_stalled) or sum by (job, instance) (0 * ringweir_stalled_channels))
          > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} stalled channels have no series of their own."

      # A slow consumer returns a credit now and then, so the watchdog never calls it stalled.
      - alert: RingweirChannelBackpressured
        expr: >
          rate(ringweir_channel_zero_credit_seconds_total{direction="out"}[5m]) > 0.9
          unless ignoring (cause) ringweir_channel_stalled
        for: 15m
        labels: { severity: info }
        annotations:
          summary: 'Channel {{ printf "%q" $labels.channel }} waits for credit {{ $value | humanizePercentage }} of the time.'

      - alert: RingweirLinkFailed
        expr: increase(ringweir_failed_links_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: A link ended with an error, and its channels with it.

      - alert: RingweirLinksFlapping
        expr: increase(ringweir_reconnects_total[10m]) > 5
        labels: { severity: warning }
        annotations:
          summary: Links keep losing their connections and resuming.

      - alert: RingweirChecksumFailed
        expr: increase(ringweir_checksum_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Bytes were damaged on the way, and TCP did not notice.

      - alert: RingweirChannelLagged
        expr: increase(ringweir_lagged_channels_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A channel fell behind a broadcast and was ended.

      - alert: RingweirFlushesSlow
        expr: histogram_quantile(0.99, rate(ringweir_flush_latency_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than one batch in a hundred takes over 0.5 s to leave.

      - alert: RingweirArenaNearlyPromised
        expr: ringweir_arena_promised_segments / ringweir_arena_segments > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the arena is promised. Raise taskmanager.memory.network.min."

      - alert: RingweirDriverSteppedDown
        expr: ringweir_driver_stepped_down == 1
        for: 5m
        labels: { severity: info }
        annotations:
          summary: The host refused a better driver mode. Run ringweir doctor there.
