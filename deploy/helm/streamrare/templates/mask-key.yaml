{{- if not .Values.secrets.maskKey }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (include "streamrare.maskKeySecret" .) }}
# The masking key of all replicas. It is generated once, and outlives the release as the volumes do.
apiVersion: v1
kind: Secret
{{ include "streamrare.metadata" (list . "-mask-key" dict) }}
  annotations:
    helm.sh/resource-policy: keep
# A tool that renders the chart without access to the cluster must not replace the key.
immutable: true
data:
  STREAMRARE_MASK_KEY: {{ dig "data" "STREAMRARE_MASK_KEY" (randAlphaNum 64 | b64enc) $existing | quote }}
{{- end }}
