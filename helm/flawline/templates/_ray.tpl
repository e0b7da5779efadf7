{{/* The template of a Ray node's pod. Takes what "flawline.pod" does, and `head`. KubeRay adds the command. */}}
{{- define "flawline.rayPod" -}}
{{- $node := include "flawline.rayNode" . | fromYaml -}}
{{- include "flawline.pod" (set (set . "env" $node.env) "container" $node.container) -}}
{{- end -}}

{{- define "flawline.rayNode" -}}
env:
  FLAWLINE_LOG_FILE: /proc/1/fd/2  # the pod's log. Ray would keep what its workers write in files.
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: none  # or `ray start` reports that reporting is off
  RAY_SERVE_LOG_TO_STDERR: "0"
  RAY_SERVE_RUN_SYNC_IN_THREADPOOL: "1"
  AWS_EC2_METADATA_DISABLED: "true"
container:
  {{- if .head }}
  ports:
    - {name: gcs-server, containerPort: 6379}
    - {name: dashboard, containerPort: 8265}
    - {name: serve, containerPort: 8000}  # KubeRay expects it. Frames come from Kafka, and nothing listens here.
  {{- end }}
  # KubeRay's own probes would wait for Serve's HTTP proxy. A line's progress is checked by Serve, in its replica.
  readinessProbe: &probe
    httpGet: {path: /api/healthz, port: 52365}
    periodSeconds: 5
    timeoutSeconds: 10
    failureThreshold: 12
  livenessProbe: *probe
  startupProbe: {<<: *probe, failureThreshold: 60}
{{- end -}}

{{- define "flawline.rayAccess" -}}
rayVersion: {{ quote .Values.image.rayVersion }}
authOptions: {mode: token}  # KubeRay makes one for each cluster
{{- end -}}
