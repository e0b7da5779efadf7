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
{{- /* These two are asked on the event loop that serves their clients. The kubelet has no client certificate. */}}
{{- if eq $component "gateway" }}
{{- $health := include "flawline.port" (list "gateway.health_listen" $plant.gateway.health_listen) }}
{{- $_ := set $pod "probe" (dict "grpc" (dict "port" (int $health))) }}
{{- else if and (eq $component "console") ($plant.console.tls).client_ca }}
{{- $_ := set $pod "probe" (dict "tcpSocket" (dict "port" "console")) }}
{{- else if eq $component "console" }}
{{- $scheme := empty $plant.console.tls | ternary "HTTP" "HTTPS" }}
{{- $_ := set $pod "probe" (dict "httpGet" (dict "path" "/healthz" "port" "console" "scheme" $scheme)) }}
{{- end }}
---
{{ include "flawline.deployment" $pod }}
{{- end }}
{{- end }}
