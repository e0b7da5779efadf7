apiVersion: v1
kind: ConfigMap
metadata: {{- include "flawline.metadata" (list . "plant" "plant") | nindent 2 }}
data:
  plant.yaml: {{ toYaml .Values.plant | toJson }}
