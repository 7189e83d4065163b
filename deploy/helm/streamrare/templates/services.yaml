# The dashboard. Only the leader is ready, so it receives all traffic.
apiVersion: v1
kind: Service
{{ include "streamrare.metadata" (list . "" dict) }}
spec:
  selector:
    {{- include "streamrare.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Every pod, ready or not, to be scraped.
apiVersion: v1
kind: Service
{{ include "streamrare.metadata" (list . "-pods" (dict "app.kubernetes.io/component" "pods")) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "streamrare.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
