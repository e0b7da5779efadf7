{{- range $product, $section := .Values.plant.products }}
{{- with $section.retraining }}
{{- if .schedule }}
{{- $image := "" }}
{{- $worker := deepCopy $.Values.retraining.worker }}
{{- if .gpu }}
{{- $image = printf "%s-cuda" (include "flawline.image" $) }}
{{- with $.Values.image.cudaTag }}{{ $image = printf "%s:%s" $.Values.image.repository . }}{{ end }}
{{- $worker = deepCopy $.Values.retraining.gpuWorker }}
{{- end }}
{{- $cpus := .cpus_per_worker | default 1 | int | toString }}
{{- $worker = merge (dict "resources" (dict "requests" (dict "cpu" $cpus))) $worker }}
{{- $workers := .workers | default 2 | int }}
{{- $quoted := printf "'%s'" (replace "'" "'\\''" $product) }}
---
apiVersion: ray.io/v1
kind: RayCronJob
metadata:
  {{- /* KubeRay adds the time, and a RayJob's name has at most 47 characters. */}}
  name: {{ include "flawline.name" (list $ (printf "retrain-%s" $product) 36) }}
  labels: {{- include "flawline.labels" (list $ "retraining") | nindent 4 }}
spec:
  schedule: {{ quote .schedule }}
  {{- with .time_zone }}
  timeZone: {{ quote . }}
  {{- end }}
  jobTemplate:
    entrypoint: {{ printf "flawline retrain /etc/flawline/plant.yaml -- %s" $quoted | toJson }}
    submissionMode: HTTPMode
    activeDeadlineSeconds: {{ mulf (.minutes | default 5) 120 | addf 3600 | int }}
    shutdownAfterJobFinishes: true
    ttlSecondsAfterFinished: 120
    rayClusterSpec:
      {{- include "flawline.rayAccess" $ | nindent 6 }}
      headGroupSpec:
        rayStartParams: {num-cpus: "0", num-gpus: "0"}
        template:
          {{- include "flawline.rayPod" (dict
            "root" $ "component" "retraining" "head" true "values" $.Values.retraining.head "image" $image
          ) | nindent 10 }}
      workerGroupSpecs:
        - groupName: trainers
          replicas: {{ $workers }}
          minReplicas: {{ $workers }}
          maxReplicas: {{ $workers }}
          rayStartParams: {num-cpus: {{ quote $cpus }}}
          template:
            {{- include "flawline.rayPod" (dict "root" $ "component" "retraining" "values" $worker "image" $image) | nindent 12 }}
{{- end }}
{{- end }}
{{- end }}
