# `promtool test rules alerts.test.yaml`. Each alert fires for the node `bad`, and not for `good`.
rule_files: [alerts.yaml]

tests:
  - name: only a target that was a node counts as an unreachable one
    interval: 1m
    input_series:
      - { series: 'up{instance="bad"}', values: 1 1 0x20 }
      - { series: 'ringweir_node_info{instance="bad"}', values: 1 1 stale }
      - { series: 'up{instance="good"}', values: 1x22 }
      - { series: 'ringweir_node_info{instance="good"}', values: 1x22 }
      - { series: 'up{instance="database"}', values: 0x22 }
    alert_rule_test:
      - { alertname: RingweirNodeUnreachable, eval_time: 3m }
      - alertname: RingweirNodeUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations: { summary: bad does not answer scrapes. }

  - name: a lasting stall is reported once, and its name stays on one line
    interval: 1m
    input_series:
      - series: 'ringweir_channel_stalled{instance="bad", channel="a\"b\nc", direction="out", cause="peer_silent"}'
        values: 1x30
      - series: 'ringweir_channel_zero_credit_seconds_total{instance="bad", channel="a\"b\nc", direction="out"}'
        values: 0+60x30
      - series: 'ringweir_channel_stalled{instance="good", channel="brief", direction="out", cause="peer_silent"}'
        values: _ _ 1 1 stale
    alert_rule_test:
      - alertname: RingweirChannelStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, channel: "a\"b\nc", direction: out, cause: peer_silent, severity: warning }
            exp_annotations: { summary: 'Channel "a\"b\nc" is stalled: peer_silent.' }
      - { alertname: RingweirChannelBackpressured, eval_time: 25m }

  - name: stalls without series are counted
    interval: 1m
    input_series:
      - { series: 'ringweir_stalled_channels{instance="bad", cause="peer_silent"}', values: 300x5 }
      - { series: 'ringweir_channel_stalled{instance="bad", channel="a"}', values: 1x5 }
      - { series: 'ringweir_stalled_channels{instance="dropped", cause="peer_silent"}', values: 2x5 }
      - { series: 'ringweir_stalled_channels{instance="good", cause="peer_silent"}', values: 1x5 }
      - { series: 'ringweir_channel_stalled{instance="good", channel="a"}', values: 1x5 }
    alert_rule_test:
      - alertname: RingweirUnnamedChannelsStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: 299 stalled channels have no series of their own. }
          - exp_labels: { instance: dropped, severity: warning }
            exp_annotations: { summary: 2 stalled channels have no series of their own. }

  - name: slowness
    interval: 1m
    input_series:
      - { series: 'ringweir_channel_zero_credit_seconds_total{instance="bad", channel="a", direction="out"}', values: 0+57x30 }
      - { series: 'ringweir_channel_zero_credit_seconds_total{instance="good", channel="a", direction="out"}', values: 0+30x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="bad", le="0.262144"}', values: 0+90x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="bad", le="1.048576"}', values: 0+100x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="good", le="0.262144"}', values: 0+999x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="good", le="1.048576"}', values: 0+1000x30 }
      - { series: 'ringweir_flush_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+1000x30 }
    alert_rule_test:
      - alertname: RingweirChannelBackpressured
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: bad, channel: a, direction: out, severity: info }
            exp_annotations: { summary: Channel "a" waits for credit 95% of the time. }
      - alertname: RingweirFlushesSlow
        eval_time: 25m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: More than one batch in a hundred takes over 0.5 s to leave. }

  - name: a fault is reported when it happens, and a restart is none
    interval: 1m
    input_series:
      - { series: 'ringweir_failed_links_total{instance="bad"}', values: 0 0 1x30 }
      - { series: 'ringweir_failed_links_total{instance="good"}', values: 7 7 0x30 }
      - { series: 'ringweir_reconnects_total{instance="bad"}', values: 0+3x30 }
      - { series: 'ringweir_reconnects_total{instance="good"}', values: 0 0 1x30 }
      - { series: 'ringweir_checksum_failures_total{instance="bad"}', values: 0 0 1x30 }
      - { series: 'ringweir_checksum_failures_total{instance="good"}', values: 7x30 }
      - { series: 'ringweir_lagged_channels_total{instance="bad"}', values: 0 0 1x30 }
      - { series: 'ringweir_lagged_channels_total{instance="good"}', values: 7x30 }
    alert_rule_test:
      - alertname: RingweirLinkFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations: { summary: "A link ended with an error, and its channels with it." }
      - { alertname: RingweirLinkFailed, eval_time: 10m }
      - alertname: RingweirLinksFlapping
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: Links keep losing their connections and resuming. }
      - alertname: RingweirChecksumFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: "Bytes were damaged on the way, and TCP did not notice." }
      - alertname: RingweirChannelLagged
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: A channel fell behind a broadcast and was ended. }

  - name: the host and the arena
    interval: 1m
    input_series:
      - { series: 'ringweir_arena_segments{instance="bad"}', values: 1000x10 }
      - { series: 'ringweir_arena_promised_segments{instance="bad"}', values: 950x10 }
      - { series: 'ringweir_arena_segments{instance="good"}', values: 1000x10 }
      - { series: 'ringweir_arena_promised_segments{instance="good"}', values: 850x10 }
      - { series: 'ringweir_driver_stepped_down{instance="bad"}', values: 1x10 }
      - { series: 'ringweir_driver_stepped_down{instance="good"}', values: 0x10 }
    alert_rule_test:
      - alertname: RingweirArenaNearlyPromised
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations: { summary: 95% of the arena is promised. Raise taskmanager.memory.network.min. }
      - alertname: RingweirDriverSteppedDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: bad, severity: info }
            exp_annotations: { summary: The host refused a better driver mode. Run ringweir doctor there. }
