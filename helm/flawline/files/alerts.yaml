# For Prometheus's rule_files, with a scrape job named flawline. The chart puts its own job's name in.
groups:
  - name: flawline
    rules:
      - alert: FlawlineUnwatched
        expr: absent(flawline_parts_total{job="flawline"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The upkeep service is not being scraped, so no alert on a line can fire.
      - alert: FlawlineProcessDown
        expr: up{job="flawline"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: FlawlineServerAway
        expr: min by (job, server) (flawline_server_up{job="flawline"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.server }} is out of reach, or full.
      - alert: FlawlineLineStopped
        expr: max by (job, line) (flawline_line_up{job="flawline"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker is taking the frames of {{ $labels.line }}.
      - alert: FlawlineCameraDown
        expr: max by (job, line, camera) (flawline_camera_up{job="flawline"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Camera {{ $labels.camera }} of {{ $labels.line }} has a fault, or is not being read.
      - alert: FlawlineLagging
        expr: max by (job, line) (flawline_lag_frames{job="flawline"}) > 1000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} frames of {{ $labels.line }} are waiting."
      - alert: FlawlineDroppingFrames
        expr: sum by (job, line) (increase(flawline_dropped_frames_total{job="flawline"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.line }} has dropped frames in the last five minutes."
      - alert: FlawlineMissingDeadlines
        expr: sum by (job, line) (increase(flawline_missed_deadlines_total{job="flawline"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Verdicts of {{ $labels.line }} have come too late in the last five minutes.
      - alert: FlawlineNotInspecting
        expr: >-
          sum by (job, line) (rate(flawline_parts_total{job="flawline", verdict="NOT_INSPECTED"}[10m]))
          / sum by (job, line) (rate(flawline_parts_total{job="flawline"}[10m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the parts on {{ $labels.line }} are not inspected."
      - alert: FlawlineAlarm
        expr: max by (job, alarm, line, product, camera) (flawline_alarm{job="flawline"}) == 1
        labels: {severity: warning}
        annotations:
          summary: The alarm "{{ $labels.alarm }}" stands. The console says what to do.
