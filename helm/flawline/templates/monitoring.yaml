{{- $job := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- if .Values.prometheus.enabled }}
{{- $token := .Values.plant.monitoring.token | default "" }}
{{- if not (regexMatch "^\\$\\{\\w+\\}$" $token) }}
{{- fail "For the PodMonitor, plant.monitoring.token must read ${KEY}, with a key of existingSecret." }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "flawline.metadata" (list . "monitoring" "metrics") | nindent 2 }}
    {{- with .Values.prometheus.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "flawline.release" . | nindent 6 }}
  podMetricsEndpoints:
    - port: monitoring
      interval: 15s
      authorization:
        credentials: {name: {{ quote .Values.existingSecret }}, key: {{ trimAll "${}" $token | quote }}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ quote $job }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "flawline.metadata" (list . "monitoring" "alerts") | nindent 2 }}
    {{- with .Values.prometheus.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "job=\"flawline\"" (printf "job=%q" $job) | nindent 2 }}
{{- end }}
{{- if .Values.grafana.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flawline.metadata" (list . "monitoring" "dashboard") | nindent 2 }}
    {{- with .Values.grafana.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  flawline.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
