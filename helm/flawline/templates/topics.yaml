{{- if .Values.strimzi.cluster }}
{{- $month := dict "retention.ms" "2592000000" }}
{{- $topics := dict "verdicts" dict "dead-letters" $month }}
{{- range .Values.plant.lines }}
{{- /* Flawline makes a topic's name from any other name with a hash. Those topics are the hook's alone. */}}
{{- if regexMatch "^[A-Za-z0-9]([A-Za-z0-9-]{0,58}[A-Za-z0-9])?$" .name }}
{{- $_ := set $topics (printf "frames.%s" .name) $month }}
{{- end }}
{{- end }}
{{- range $topic, $config := $topics }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  {{- include "flawline.metadata" (list $ "topic" $topic) | nindent 2 }}
    strimzi.io/cluster: {{ quote $.Values.strimzi.cluster }}
  namespace: {{ $.Values.strimzi.namespace | default $.Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep  # Strimzi would delete the topic, and the frames that wait in it
spec:
  topicName: {{ printf "%s.%s" ($.Values.plant.kafka.prefix | default "flawline") $topic | quote }}
  partitions: 1
  {{- with $.Values.plant.kafka.replication_factor }}
  replicas: {{ int . }}
  {{- end }}
  config: {{ toJson $config }}
{{- end }}
{{- end }}
