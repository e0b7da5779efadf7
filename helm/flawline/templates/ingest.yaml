{{- $names := list }}
{{- range $line := .Values.plant.lines }}
{{- $names = append $names $line.name }}
{{- $name := printf "ingest-%s" $line.name }}
{{- $fullName := include "flawline.name" (list $ $name 63) }}
{{- $mounts := dict }}
{{- $live := false }}
{{- range $camera := $line.cameras }}
{{- if hasKey $camera "source" }}
{{- $source := toString $camera.source }}
{{- $share := regexFind "^/cameras/[^/]+" $source }}
{{- if regexMatch "^((?i:rtsps?)://|\\$\\{)" $source }}
{{- $live = true }}
{{- else if hasKey $.Values.ingest.shares (base $share) }}
{{- $claim := dict "claimName" (get $.Values.ingest.shares (base $share)) "readOnly" true }}
{{- $_ := set $mounts $share (dict "persistentVolumeClaim" $claim) }}
{{- else }}
{{- fail (printf "Camera %s of %s has the source %q. In a pod, expected an rtsp:// address, or a path under /cameras/NAME with NAME in ingest.shares." $camera.name $line.name $source) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $live }}
{{- $_ := set $mounts $.Values.plant.data (dict "persistentVolumeClaim" (dict "claimName" $fullName)) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "flawline.metadata" (list $ "ingest" $name) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # it may hold the only copy of some frames
spec:
  accessModes: [ReadWriteOnce]
  {{- with $.Values.ingest.spoolStorageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ mulf ($line.spool_mb | default 2000) 1.25 | addf 100 | int }}M
{{- end }}
{{- if $mounts }}
{{- $values := omit $.Values.ingest "lines" }}
{{- range $key, $value := get $.Values.ingest.lines $line.name | default dict }}
{{- $_ := set $values $key $value }}
{{- end }}
{{- /* A live camera loses frames while its pod restarts, so other lines and products are no reason to. */}}
{{- $its := list $line (get $.Values.plant.products $line.product) (pick $.Values.plant "data" "kafka" "s3" "database" "monitoring") }}
---
{{ include "flawline.deployment" (dict
  "root" $ "component" "ingest" "name" $name "values" $values "mounts" $mounts "plant" $its
  "labels" (dict "flawline/ingest" $fullName) "args" (list (printf "--line=%s" $line.name | replace "$" "$$"))
) }}
{{- end }}
{{- end }}
{{- range $name, $_ := .Values.ingest.lines }}
{{- if not (has $name $names) }}
{{- fail (printf "ingest.lines names %q, and the plant's lines are %s." $name (join ", " $names)) }}
{{- end }}
{{- end }}
