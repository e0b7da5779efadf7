{{- /* A hook runs before the release's own ConfigMap exists, or has the new plant file. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "flawline.metadata" (list . "migrate" "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  plant.yaml: {{ toYaml .Values.plant | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "flawline.metadata" (list . "migrate" "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ int .Values.migrate.timeoutSeconds }}
  template:
    {{- $plant := dict "configMap" (dict "name" (include "flawline.name" (list . "migrate" 63))) }}
    {{- $container := dict "args" (list "migrate" "/etc/flawline/plant.yaml") "terminationMessagePolicy" "FallbackToLogsOnError" }}
    {{- include "flawline.pod" (dict
      "root" . "component" "migrate" "values" .Values.migrate "container" $container
      "spec" (dict "restartPolicy" "Never") "mounts" (dict "/etc/flawline" $plant)
    ) | nindent 4 }}
