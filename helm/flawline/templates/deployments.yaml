{{- $plant := .Values.plant }}
{{- $ports := include "flawline.listeners" . | fromYaml }}
{{- $tls := dict "gateway" $plant.gateway.tls "console" $plant.console.tls "plc" (($plant.plc).opcua).tls }}
{{- range $component := list "gateway" "console" "upkeep" "plc" }}
{{- if or (ne $component "plc") $plant.plc }}
{{- $values := get $.Values $component }}
{{- $pod := dict "root" $ "component" $component "values" $values "port" (get $ports $component) }}
{{- if get $tls $component }}
{{- $_ := set $pod "mounts" (dict "/tls" (dict "secret" (dict "secretName" $values.tlsSecret "defaultMode" 0440))) }}
{{- end }}
{{- if eq $component "gateway" }}
{{- $health := include "flawline.port" (list "gateway.health_listen" $plant.gateway.health_listen) }}
{{- $_ := set $pod "ready" (dict "grpc" (dict "port" (int $health))) }}
{{- end }}
---
{{ include "flawline.deployment" $pod }}
{{- end }}
{{- end }}
