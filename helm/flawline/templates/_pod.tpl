{{/*
A pod template with one container. Takes a dict of:
  root, component
  values     resources and placement
  container  further keys of the container
  labels, annotations, spec, env   further ones
  mounts     PATH: a volume's source
  plant      what of the plant file it has to restart for; by default all
  image      by default the CPU image
*/}}
{{- define "flawline.pod" -}}
{{- $all := .root.Values -}}
{{- $mounts := dict "/tmp" (dict "emptyDir" dict) $all.plant.data (dict "emptyDir" dict) -}}
{{- $_ := set $mounts "/etc/flawline" (dict "configMap" (dict "name" (include "flawline.name" (list .root "plant" 63)))) -}}
{{- range $all.secretFiles -}}
{{- $_ := set $mounts (printf "/secrets/%s" .) (dict "secret" (dict "secretName" . "defaultMode" 0440)) -}}
{{- end -}}
{{- $readsModels := eq .component "migrate" -}}
{{- range $all.plant.products -}}
{{- $readsModels = or $readsModels (and .anomaly_model (has $.component (list "inspection" "retraining" "console" "upkeep"))) -}}
{{- end -}}
{{- if and $readsModels $all.modelsClaim -}}
{{- $_ := set $mounts "/models" (dict "persistentVolumeClaim" (dict "claimName" $all.modelsClaim "readOnly" true)) -}}
{{- end -}}
{{- range $path, $source := .mounts -}}
{{- $_ := set $mounts $path $source -}}
{{- end -}}
metadata:
  labels:
    {{- include "flawline.labels" (list .root .component) | nindent 4 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    flawline/plant-checksum: {{ .plant | default $all.plant | toJson | sha256sum | quote }}
    {{- with .annotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $spec := pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
  {{- $spec = merge $spec (.spec | default dict) (dict "automountServiceAccountToken" false "enableServiceLinks" false) }}
  {{- toYaml $spec | nindent 2 }}
  {{- with $all.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: {{ .component }}
      image: {{ .image | default (include "flawline.image" .root) | quote }}
      imagePullPolicy: {{ $all.image.pullPolicy }}
      {{- toYaml .container | nindent 6 }}
      envFrom:
        - secretRef: {name: {{ quote $all.existingSecret }}}
      env:
        - {name: FLAWLINE_LOG_FORMAT, value: json}
        - {name: FLAWLINE_CORES, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
        {{- range $name, $value := .env }}
        - {name: {{ $name }}, value: {{ quote $value }}}
        {{- end }}
      resources: {{ toJson .values.resources }}
      securityContext: {{ include "flawline.confined" . }}
      volumeMounts:
        {{- range $path, $source := $mounts }}
        - name: {{ include "flawline.volumeName" $path }}
          mountPath: {{ quote $path }}
          readOnly: {{ not (has $path (list "/tmp" $all.plant.data)) }}
        {{- end }}
  volumes:
    {{- range $path, $source := $mounts }}
    - name: {{ include "flawline.volumeName" $path }}
      {{- toYaml $source | nindent 6 }}
    {{- end }}
{{- end -}}

{{- define "flawline.volumeName" -}}
{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trunc 50 | trimAll "-" }}-{{ sha256sum . | trunc 6 }}
{{- end -}}

{{- define "flawline.confined" -}}
{allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end -}}

{{- define "flawline.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{/* Takes the root and a component. Its replicas go to different nodes where there are enough. */}}
{{- define "flawline.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "flawline.labels" . | nindent 8 }}
{{- end -}}
