# Give each monitor, with its standbys, a job whose name contains "streamrare".
# The monitor's own alerts do not pass through here: send them with --to alertmanager+http://...
groups:
  - name: streamrare-health
    rules:
      - alert: StreamrareAbsent
        expr: absent(up{job=~".*streamrare.*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no streamrare target
          description: Check the deployment, and that its job's name contains "streamrare".

      - alert: StreamrareDown
        expr: up{job=~".*streamrare.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: The last line of its log says why it exited.

      - alert: StreamrareNotWatching
        # In these two statuses it is not ready but still processes events, and other rules fire.
        expr: >-
          max by (namespace, job) (
            streamrare_status{status=~"sink_failing|incomplete_input"}
            or streamrare_ready or 0 * up{job=~".*streamrare.*"}
          ) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No instance of {{ $labels.job }} is processing events
          description: /readyz and streamrare_status give each instance's status.

      - alert: StreamrareStuck
        expr: streamrare_status{status=~"hung|stalled"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is {{ $labels.status }}"
          description: It has made no progress for five minutes. Restart it.

      - alert: StreamrareRestarting
        expr: changes(process_start_time_seconds{job=~".*streamrare.*"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting"
          description: Look for an error at the end of its log, or for a memory limit below max_memory.

      - alert: StreamrareSourceDown
        expr: streamrare_status{status="disconnected"} == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its source"
          description: >-
            The brokers are down, the topic is gone, or the followed file is missing or unreadable.
            It keeps retrying; a restart will not help.

      - alert: StreamrareInputRejected
        expr: streamrare_status{status="rejecting_input"} == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} rejects most of its input"
          description: The producer may have changed its format. The log has the reasons.

      - alert: StreamrareInputIncomplete
        expr: streamrare_status{status="incomplete_input"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is waiting for the rest of a record"
          description: A line is half-written, or a quote or bracket is not closed. The log names the line.

      - alert: StreamrareFallingBehind
        # A standby's lag is the whole topic, and a shrinking backlog needs no action.
        expr: >-
          streamrare_lag_records > 10000 and deriv(streamrare_lag_records[10m]) >= 0
          and streamrare_ready == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not catching up"
          description: Give it more CPU, ignore some fields, or raise min_support.

      - alert: StreamrareRecordsLost
        # The second operand detects a loss that occurred before the first scrape.
        expr: >-
          increase(streamrare_source_problems_total{problem=~"offsets_lost|log_truncated|topic_recreated"}[15m]) > 0
          or (
            streamrare_source_problems_total{problem=~"offsets_lost|log_truncated|topic_recreated"} > 0
            and on (job, instance) time() - process_start_time_seconds < 900
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} may have missed records: {{ $labels.problem }}"
          description: Its log names the partitions and offsets.

      - alert: StreamrareSinkFailing
        expr: streamrare_sink_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Alerts are not reaching {{ $labels.sink }}
          description: They are queued in the outbox. The log has the sink's response.

      - alert: StreamrareAlertsRefused
        expr: increase(streamrare_refused_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} refused records, though it accepts others"
          description: They will not be sent again. The log has each alert in full.

      - alert: StreamrareOutboxFull
        expr: streamrare_status{status="blocked"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped reading until a sink catches up"
          description: Fix the sink. A restart would lose the queued alerts; --state keeps them on disk.

      - alert: StreamrareDetectorFailing
        # The second operand detects a detector's first exception, which creates its series.
        expr: >-
          increase(streamrare_detector_errors_total[15m]) > 0
          or (streamrare_detector_errors_total unless streamrare_detector_errors_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "The detector {{ $labels.detector }} of {{ $labels.instance }} raised an exception"
          description: It may miss findings. This is a bug in streamrare; the log has the stack trace.

      - alert: StreamrareLimitReached
        # Long values, and keys that are data, are handled with no loss worth an alert.
        expr: increase(streamrare_limits_reached_total{limit!~"value_length|fields"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has reached its {{ $labels.limit }} limit"
          description: It monitors less than was configured. The log says what to change.

  - name: streamrare-stream
    rules:
      - alert: StreamrareNoEvents
        expr: rate(streamrare_events_total[5m]) == 0 and streamrare_ready == 1
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had no event for half an hour"
          description: The monitor is healthy, so check the producers.

      - alert: StreamrareUnreadableRecords
        expr: >-
          rate(streamrare_rejects_total[10m])
          / (rate(streamrare_rejects_total[10m]) + rate(streamrare_events_total[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the records of {{ $labels.job }} are skipped"
          description: The log has the reasons, and a sink with records = "rejects" keeps them.

      - alert: StreamrareBadTimestamps
        expr: >-
          rate(streamrare_irregular_events_total{reason!="unmatched_delete"}[10m])
          / ignoring (reason) group_left rate(streamrare_events_total[10m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the events of {{ $labels.job }} are {{ $labels.reason }}"
          description: Check the producers' clocks, and time_field.

      - alert: StreamrareDependencyEroding
        expr: >-
          streamrare_dependency_violation_ratio
          > 0.005 + 2 * (streamrare_dependency_violation_ratio offset 6h)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.determinant }} → {{ $labels.dependent }} is violated by {{ $value | humanizePercentage }} of events"
          description: That is more than twice as many as six hours ago.

      - alert: StreamrareAlertStorm
        expr: >-
          sum without (kind, severity) (increase(streamrare_alerts_total{severity!="info"}[30m]))
          > 20 + 0.002 * increase(streamrare_events_total[30m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is raising over 20 alerts in 10,000 events"
          description: The stream has changed broadly, or sensitivity is too high.
