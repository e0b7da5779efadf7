{{/*
A Deployment of `flawline run --only COMPONENT`. Takes what "flawline.pod" does, and optionally `name`, `args`, `port`,
and a `probe` in place of /livez and /readyz.
*/}}
{{- define "flawline.deployment" -}}
{{- $args := concat (list "run" "/etc/flawline/plant.yaml" "--only" .component) (.args | default list) -}}
{{- $ports := list (dict "name" "monitoring" "containerPort" (include "flawline.metricsPort" .root | int)) -}}
{{- $live := .probe | default (dict "httpGet" (dict "path" "/livez" "port" "monitoring")) -}}
{{- $ready := .probe | default (dict "httpGet" (dict "path" "/readyz" "port" "monitoring")) -}}
{{- with .port -}}
{{- $ports = append $ports (dict "name" $.component "containerPort" (int .)) -}}
{{- end -}}
{{- $container := dict "args" $args "ports" $ports -}}
{{- $_ := set $container "startupProbe" (merge (dict "periodSeconds" 2 "timeoutSeconds" 5 "failureThreshold" 150) $live) -}}
{{- $_ := set $container "readinessProbe" (merge (dict "periodSeconds" 5 "timeoutSeconds" 5) $ready) -}}
{{- $_ := set $container "livenessProbe" (merge (dict "periodSeconds" 10 "timeoutSeconds" 10) $live) -}}
{{- $shared := hasKey .values "replicas" -}}
{{- $spec := dict "terminationGracePeriodSeconds" 60 -}}
{{- if $shared -}}
{{- $spec = merge $spec (include "flawline.spread" (list .root .component) | fromYaml) -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "flawline.metadata" (list .root .component (.name | default .component)) | nindent 2 }}
spec:
  {{- if $shared }}
  replicas: {{ .values.replicas }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}
  {{- else }}
  replicas: 1
  strategy: {type: Recreate}  # two at once would read a camera, or count a part, twice
  {{- end }}
  selector:
    matchLabels:
      {{- include "flawline.labels" (list .root .component) | nindent 6 }}
      {{- with .labels }}{{ toYaml . | nindent 6 }}{{ end }}
  template: {{- include "flawline.pod" (set (set . "container" $container) "spec" $spec) | nindent 4 }}
{{- end -}}
