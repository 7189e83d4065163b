# Run with `promtool test rules streamrare.test.yml`. In each, instance a is faulty and b is healthy.
rule_files: [streamrare.rules.yml]
evaluation_interval: 1m
tests:
  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="a"}', values: 1x20}
      - {series: 'up{job="streamrare", instance="a"}', values: 1x4 stale}
    promql_expr_test:
      - expr: &firing sum without (alertstate, job, severity) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
    alert_rule_test:
      - alertname: StreamrareAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus has no streamrare target
              description: Check the deployment, and that its job's name contains "streamrare".

  - name: a leader that is down raises no critical alert after its standby takes over
    interval: 1m
    input_series:
      - {series: 'up{job="streamrare", instance="a"}', values: 1x4 0x30}
      - {series: 'up{job="streamrare", instance="b"}', values: 1x35}
      - {series: 'streamrare_ready{job="streamrare", instance="a"}', values: 1x4 stale}
      - {series: 'streamrare_ready{job="streamrare", instance="b"}', values: 0x6 1x28}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StreamrareDown", instance="a"}', value: 1}]

  - name: a standby alone is not watching, nor is a monitor that never started
    interval: 1m
    input_series:
      - {series: 'up{job="streamrare", instance="a"}', values: 1x40}
      - {series: 'streamrare_ready{job="streamrare", instance="a"}', values: 0x40}
      - {series: 'streamrare_lag_records{job="streamrare", instance="a"}', values: 900000+100x40}
      - {series: 'streamrare_events_total{job="streamrare", instance="a"}', values: 0x40}
      - {series: 'up{job="logins-streamrare", instance="c"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="StreamrareNotWatching"}', value: 2}
          - {labels: '{alertname="StreamrareDown", instance="c"}', value: 1}

  - name: statuses
    interval: 1m
    input_series:
      - {series: 'streamrare_status{instance="a", status="stalled"}', values: 1x5}
      - {series: 'streamrare_status{instance="a", status="disconnected"}', values: 1x5}
      - {series: 'streamrare_status{instance="a", status="blocked"}', values: 1x5}
      - {series: 'streamrare_status{instance="b", status="standby"}', values: 1x5}
      - {series: 'streamrare_status{instance="b", status="hung"}', values: 0x5}
      - {series: 'streamrare_status{instance="b", status="disconnected"}', values: 0x3 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="StreamrareStuck", instance="a", status="stalled"}', value: 1}
          - {labels: '{alertname="StreamrareSourceDown", instance="a", status="disconnected"}', value: 1}
          - {labels: '{alertname="StreamrareOutboxFull", instance="a", status="blocked"}', value: 1}

  - name: a failing sink or an incomplete record does not count as not watching
    interval: 1m
    input_series:
      - {series: 'up{job="streamrare", instance="a"}', values: 1x20}
      - {series: 'streamrare_ready{job="streamrare", instance="a"}', values: 0x20}
      - {series: 'streamrare_status{job="streamrare", instance="a", status="incomplete_input"}', values: 1x20}
      - {series: 'streamrare_ready{job="logins-streamrare", instance="b"}', values: 0x20}
      - {series: 'streamrare_status{job="logins-streamrare", instance="b", status="sink_failing"}', values: 1x20}
      - {series: 'streamrare_ready{job="orders-streamrare", instance="c"}', values: 0x20}
      - {series: 'streamrare_status{job="orders-streamrare", instance="c", status="sink_failing"}', values: 0x20}
      - {series: 'streamrare_status{job="orders-streamrare", instance="c", status="rejecting_input"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamrareInputIncomplete", instance="a", status="incomplete_input"}', value: 1}
          - {labels: '{alertname="StreamrareInputRejected", instance="c", status="rejecting_input"}', value: 1}
          - {labels: '{alertname="StreamrareNotWatching"}', value: 1}

  - name: restarts, and records lost before or after the first scrape
    interval: 1m
    input_series:
      - &watching {series: 'streamrare_ready{job="streamrare", instance="a"}', values: 1x400}
      - &up {series: 'up{job="streamrare", instance="a"}', values: 1x400}
      - {series: 'process_start_time_seconds{job="streamrare", instance="a"}', values: 0+60x20}
      - {series: 'process_start_time_seconds{job="streamrare", instance="b"}', values: 0x20}
      - {series: 'streamrare_source_problems_total{job="streamrare", instance="a", problem="offsets_lost"}', values: 1x20}
      - {series: 'streamrare_source_problems_total{job="streamrare", instance="b", problem="offsets_lost"}', values: 1x20}
      - {series: 'streamrare_source_problems_total{job="streamrare", instance="b", problem="unreachable"}', values: 0+1x20}
      - {series: 'streamrare_source_problems_total{job="streamrare", instance="c", problem="log_truncated"}', values: 0x15 1x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="StreamrareRestarting", instance="a"}', value: 1}
          - {labels: '{alertname="StreamrareRecordsLost", instance="a", problem="offsets_lost"}', value: 1}
          - {labels: '{alertname="StreamrareRecordsLost", instance="c", problem="log_truncated"}', value: 1}

  - name: a lag that grows, and a stream that stops
    interval: 1m
    input_series:
      - *watching
      - *up
      - {series: 'streamrare_ready{job="streamrare", instance="b"}', values: 1x40}
      - {series: 'streamrare_lag_records{job="streamrare", instance="a"}', values: 0+5000x40}
      - {series: 'streamrare_lag_records{job="streamrare", instance="b"}', values: 900000-5000x40}
      - {series: 'streamrare_events_total{job="streamrare", instance="a"}', values: 0+10x5 50x35}
      - {series: 'streamrare_events_total{job="streamrare", instance="b"}', values: 0+1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="StreamrareFallingBehind", instance="a"}', value: 1}
          - {labels: '{alertname="StreamrareNoEvents", instance="a"}', value: 1}

  - name: sinks and limits
    interval: 1m
    input_series:
      - {series: 'streamrare_sink_up{instance="a", sink="chat"}', values: 1 0x7}
      - {series: 'streamrare_sink_up{instance="b", sink="chat"}', values: 1 0 0 1 0 0 1 0 0}
      - {series: 'streamrare_refused_total{instance="a", sink="chat"}', values: 0x4 1x3}
      - {series: 'streamrare_refused_total{instance="b", sink="chat"}', values: 3x8}
      - {series: 'streamrare_limits_reached_total{instance="a", limit="memory"}', values: 0+9x8}
      - {series: 'streamrare_limits_reached_total{instance="b", limit="value_length"}', values: 0+9x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="StreamrareSinkFailing", instance="a", sink="chat"}', value: 1}
          - {labels: '{alertname="StreamrareAlertsRefused", instance="a", sink="chat"}', value: 1}
          - {labels: '{alertname="StreamrareLimitReached", instance="a", limit="memory"}', value: 1}

  - name: a detector's first exception, and later ones
    interval: 1m
    input_series:
      - *watching
      - *up
      - {series: 'streamrare_detector_errors_total{instance="a", detector="drift"}', values: _x25 1x5}
      - {series: 'streamrare_detector_errors_total{instance="a", detector="habits"}', values: 1+1x30}
      - {series: 'streamrare_detector_errors_total{instance="b", detector="drift"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="StreamrareDetectorFailing", instance="a", detector="drift"}', value: 1}
          - {labels: '{alertname="StreamrareDetectorFailing", instance="a", detector="habits"}', value: 1}

  - name: a stream whose quality degrades
    interval: 1m
    input_series:
      - *watching
      - *up
      - {series: 'streamrare_events_total{instance="a"}', values: 0+1000x400}
      - {series: 'streamrare_events_total{instance="b"}', values: 0+100000x400}
      - {series: 'streamrare_rejects_total{instance="a"}', values: 0+20x400}
      - {series: 'streamrare_rejects_total{instance="b"}', values: 0+20x400}
      - {series: 'streamrare_irregular_events_total{instance="a", reason="late"}', values: 0+90x400}
      - {series: 'streamrare_irregular_events_total{instance="b", reason="late"}', values: 0+90x400}
      - {series: 'streamrare_alerts_total{instance="a", kind="change", severity="warning"}', values: 0+9x400}
      - {series: 'streamrare_alerts_total{instance="b", kind="change", severity="warning"}', values: 0+9x400}
      - {series: 'streamrare_alerts_total{instance="b", kind="change", severity="info"}', values: 0+9000x400}
      - {series: 'streamrare_dependency_violation_ratio{instance="a", dependent="country"}', values: 0.001x360 0.02x40}
      - {series: 'streamrare_dependency_violation_ratio{instance="b", dependent="country"}', values: 0.02x400}
    promql_expr_test:
      - expr: *firing
        eval_time: 390m
        exp_samples:
          - {labels: '{alertname="StreamrareUnreadableRecords", instance="a"}', value: 1}
          - {labels: '{alertname="StreamrareBadTimestamps", instance="a", reason="late"}', value: 1}
          - {labels: '{alertname="StreamrareAlertStorm", instance="a"}', value: 1}
          - {labels: '{alertname="StreamrareDependencyEroding", instance="a", dependent="country"}', value: 1}
