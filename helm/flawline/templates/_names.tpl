{{/* Takes the root, words and a greatest length. Different words always give different names. */}}
{{- define "flawline.name" -}}
{{- $whole := printf "%s-%s" (index . 0).Release.Name (index . 1) -}}
{{- $limit := index . 2 | int -}}
{{- $plain := regexReplaceAll "[^a-z0-9]+" (lower $whole) "-" | trimAll "-" -}}
{{- if and (eq $plain $whole) (le (len $whole) $limit) -}}
{{ $whole }}
{{- else -}}
{{ trunc (sub $limit 9 | int) $plain | trimSuffix "-" }}-{{ sha256sum $whole | trunc 8 }}
{{- end -}}
{{- end -}}

{{/* Without app.kubernetes.io/name, which KubeRay sets on its pods and selects them by. */}}
{{- define "flawline.release" -}}
app.kubernetes.io/part-of: flawline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "flawline.labels" -}}
{{ include "flawline.release" (index . 0) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{/* Takes the root, a component and a name. */}}
{{- define "flawline.metadata" -}}
name: {{ include "flawline.name" (list (index . 0) (index . 2) 63) }}
labels:
  {{- include "flawline.labels" . | nindent 2 }}
  app.kubernetes.io/name: flawline
  app.kubernetes.io/version: {{ (index . 0).Chart.AppVersion | quote }}
{{- end -}}

{{/* Takes a key of the plant file and the address that it holds. */}}
{{- define "flawline.port" -}}
{{- $address := index . 1 | toString -}}
{{- if not (regexMatch "^(0\\.0\\.0\\.0|\\[::\\]):[1-9][0-9]{3,4}$" $address) -}}
{{- fail (printf "plant.%s is %q. In a pod, expected 0.0.0.0:PORT or [::]:PORT, with a port from 1024." (index . 0) $address) -}}
{{- end -}}
{{ splitList ":" $address | last }}
{{- end -}}

{{- define "flawline.metricsPort" -}}
{{ include "flawline.port" (list "monitoring.listen" .Values.plant.monitoring.listen) }}
{{- end -}}

{{/* Those of gateway, console and plc that take connections, with their ports. */}}
{{- define "flawline.listeners" -}}
gateway: {{ include "flawline.port" (list "gateway.listen" .Values.plant.gateway.listen) }}
console: {{ include "flawline.port" (list "console.listen" .Values.plant.console.listen) }}
{{- if hasKey (.Values.plant.plc | default dict) "opcua" }}
plc: {{ include "flawline.port" (list "plc.opcua.listen" (.Values.plant.plc.opcua.listen | default "")) }}
{{- end }}
{{- end -}}
