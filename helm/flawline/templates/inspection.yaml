{{- $inspection := .Values.inspection }}
{{- if or (gt (int $inspection.replicas.min) (int $inspection.replicas.max)) (gt (int $inspection.replicas.max) (int $inspection.maxPods)) }}
{{- fail (printf "Expected inspection.replicas.min (%v) <= replicas.max (%v) <= maxPods (%v)." $inspection.replicas.min $inspection.replicas.max $inspection.maxPods) }}
{{- end -}}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ include "flawline.name" (list . "inspection" 47) }}
  labels: {{- include "flawline.labels" (list . "inspection") | nindent 4 }}
spec:
  excludeHeadPodFromServeSvc: true
  serveConfigV2: |
    proxy_location: Disabled
    applications:
      - name: flawline
        route_prefix: null
        import_path: flawline_services.serve.app:build
        args:
          plant: /etc/flawline/plant.yaml
          min_replicas: {{ int $inspection.replicas.min }}
          max_replicas: {{ int $inspection.replicas.max }}
          lag_per_replica: {{ int $inspection.lagPerReplica }}
          up_after_s: {{ int $inspection.upAfterSeconds }}
          down_after_s: {{ int $inspection.downAfterSeconds }}
          detector_mib: {{ int $inspection.detectorMiB }}
        autoscaling_policy:
          policy_function: flawline_services.serve.scaling:follow_lag
  rayClusterConfig:
    {{- include "flawline.rayAccess" . | nindent 4 }}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      securityContext: {{ include "flawline.confined" . }}
      volumeMounts:
        - {name: {{ include "flawline.volumeName" "/tmp" }}, mountPath: /tmp}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        {{- include "flawline.rayPod" (dict
          "root" . "component" "inspection" "head" true "values" $inspection.head
          "spec" (dict "automountServiceAccountToken" true)
          "annotations" (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false")
        ) | nindent 8 }}
    workerGroupSpecs:
      - groupName: stages
        replicas: {{ int $inspection.replicas.min }}
        minReplicas: {{ int $inspection.replicas.min }}
        maxReplicas: {{ int $inspection.maxPods }}
        rayStartParams: {}
        template:
          {{- include "flawline.rayPod" (dict
            "root" . "component" "inspection" "values" $inspection.worker
            "spec" (include "flawline.spread" (list . "inspection") | fromYaml)
          ) | nindent 10 }}
