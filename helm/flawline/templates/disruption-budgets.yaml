{{- $replicas := dict "gateway" .Values.gateway.replicas "console" .Values.console.replicas "inspection" .Values.inspection.replicas.min }}
{{- range $component, $count := $replicas }}
{{- if gt (int $count) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "flawline.metadata" (list $ $component $component) | nindent 2 }}
spec:
  minAvailable: {{ sub $count 1 }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "flawline.labels" (list $ $component) | nindent 6 }}
      {{- if eq $component "inspection" }}
      ray.io/node-type: worker
      {{- end }}
{{- end }}
{{- end }}
