# For `promtool test rules`. Each alert is quiet at the first time, and fires at the second. Values are a minute apart.
rule_files: [../../helm/flawline/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'flawline_parts_total{job="flawline", line="a"}', values: 1 1 1 stale}
    alert_rule_test:
      - {alertname: FlawlineUnwatched, eval_time: 4m}
      - alertname: FlawlineUnwatched
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: flawline, severity: critical}
            exp_annotations: {summary: 'The upkeep service is not being scraped, so no alert on a line can fire.'}
  - interval: 1m
    input_series:
      - {series: 'up{job="flawline", instance="x"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {alertname: FlawlineProcessDown, eval_time: 4m}
      - alertname: FlawlineProcessDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: flawline, severity: warning, instance: x}
            exp_annotations: {summary: 'x does not answer.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_server_up{job="flawline", server="bus", instance="x"}', values: 1 0 1 0 0}
      - {series: 'flawline_server_up{job="flawline", server="bus", instance="y"}', values: 1 1 1 1 1}
    alert_rule_test:
      - {alertname: FlawlineServerAway, eval_time: 3m}
      - alertname: FlawlineServerAway
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flawline, severity: critical, server: bus}
            exp_annotations: {summary: 'The bus is out of reach, or full.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_line_up{job="flawline", line="a"}', values: 1 0 1 0 0}
    alert_rule_test:
      - {alertname: FlawlineLineStopped, eval_time: 3m}
      - alertname: FlawlineLineStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flawline, severity: critical, line: a}
            exp_annotations: {summary: 'No worker is taking the frames of a.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_camera_up{job="flawline", line="a", camera="top"}', values: 1 0 1 0 0}
    alert_rule_test:
      - {alertname: FlawlineCameraDown, eval_time: 3m}
      - alertname: FlawlineCameraDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flawline, severity: critical, line: a, camera: top}
            exp_annotations: {summary: 'Camera top of a has a fault, or is not being read.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_lag_frames{job="flawline", line="a"}', values: 900 2000+0x6}
    alert_rule_test:
      - {alertname: FlawlineLagging, eval_time: 5m}
      - alertname: FlawlineLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: flawline, severity: warning, line: a}
            exp_annotations: {summary: '2000 frames of a are waiting.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_dropped_frames_total{job="flawline", line="a"}', values: 7 7 0 0 1}
    alert_rule_test:
      - {alertname: FlawlineDroppingFrames, eval_time: 3m}
      - alertname: FlawlineDroppingFrames
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flawline, severity: warning, line: a}
            exp_annotations: {summary: 'a has dropped frames in the last five minutes.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_missed_deadlines_total{job="flawline", line="a"}', values: 7 7 0 0 1}
    alert_rule_test:
      - {alertname: FlawlineMissingDeadlines, eval_time: 3m}
      - alertname: FlawlineMissingDeadlines
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: flawline, severity: warning, line: a}
            exp_annotations: {summary: 'Verdicts of a have come too late in the last five minutes.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_parts_total{job="flawline", line="a", verdict="OK"}', values: 0+900x30}
      - {series: 'flawline_parts_total{job="flawline", line="a", verdict="NOT_INSPECTED"}', values: 0+1x14 100+100x15}
    alert_rule_test:
      - {alertname: FlawlineNotInspecting, eval_time: 14m}
      - alertname: FlawlineNotInspecting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: flawline, severity: critical, line: a}
            exp_annotations: {summary: '10% of the parts on a are not inspected.'}
  - interval: 1m
    input_series:
      - {series: 'flawline_alarm{job="flawline", line="a", alarm="focus"}', values: _ _ 1}
    alert_rule_test:
      - {alertname: FlawlineAlarm, eval_time: 1m}
      - alertname: FlawlineAlarm
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: flawline, severity: warning, line: a, alarm: focus}
            exp_annotations: {summary: 'The alarm "focus" stands. The console says what to do.'}
