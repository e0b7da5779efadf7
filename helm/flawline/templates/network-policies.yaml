{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "flawline.metadata" (list . "network" "default") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "flawline.release" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - from: {{ toJson $policy.metricsFrom }}
      ports: [{port: monitoring}]
  {{- with $policy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $component, $port := include "flawline.listeners" . | fromYaml }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "flawline.metadata" (list $ "network" $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "flawline.labels" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ get $policy (printf "%sFrom" $component) | toJson }}
      ports: [{port: {{ $port }}}]
{{- end }}
{{- range $component := list "inspection" "retraining" }}
{{- $own := dict "matchLabels" (include "flawline.labels" (list $ $component) | fromYaml) | toJson }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "flawline.metadata" (list $ "network" $component) | nindent 2 }}
spec:
  podSelector: {{ $own }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    - from: [{podSelector: {{ $own }}}]
    - from: {{ toJson $policy.rayOperatorFrom }}
      ports: [{port: 8265}]
  {{- if $policy.egress }}
  egress:
    - to: [{podSelector: {{ $own }}}]
  {{- end }}
{{- end }}
{{- end }}
