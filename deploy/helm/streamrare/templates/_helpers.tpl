{{/* It always contains "streamrare": the alert rules match the job label on it. */}}
{{- define "streamrare.name" -}}
{{- if contains "streamrare" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-streamrare
{{- end -}}
{{- end }}

{{- define "streamrare.maskKeySecret" -}}
{{ .Values.secrets.maskKey | default (printf "%s-mask-key" (include "streamrare.name" .)) }}
{{- end }}

{{- define "streamrare.selector" -}}
app.kubernetes.io/name: streamrare
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Arguments: the root context, a name suffix, and extra labels. */}}
{{- define "streamrare.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "streamrare.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "streamrare.selector" $root | nindent 4 }}
    app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ $root.Release.Service }}
    {{- range $name, $value := index . 2 }}
    {{ $name }}: {{ $value | quote }}
    {{- end }}
{{- end }}
