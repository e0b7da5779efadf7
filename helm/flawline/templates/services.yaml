{{- range $component, $port := include "flawline.listeners" . | fromYaml }}
{{- $values := get $.Values $component }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "flawline.metadata" (list $ $component $component) | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "flawline.labels" (list $ $component) | nindent 4 }}
  ports:
    - {name: {{ $component }}, port: {{ $port }}, targetPort: {{ $component }}}
{{- with $values.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "flawline.metadata" (list $ $component $component) | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ .tlsSecret | default $values.tlsSecret | quote }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "flawline.name" (list $ $component 63) }}, port: {name: {{ $component }}}}
{{- end }}
{{- end }}
{{- end }}
