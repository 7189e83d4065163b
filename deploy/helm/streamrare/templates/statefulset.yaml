{{- $name := include "streamrare.name" . -}}
{{- if gt (len $name) 52 }}{{ fail "the release's name is too long for a StatefulSet; keep it to 41 characters" }}{{ end -}}
apiVersion: apps/v1
kind: StatefulSet
{{ include "streamrare.metadata" (list . "" dict) }}
spec:
  serviceName: {{ $name }}-pods
  replicas: {{ .Values.replicas }}
  # A standby is never ready, so neither a start nor an update may wait for one.
  podManagementPolicy: Parallel
  updateStrategy:
    type: {{ gt (int .Values.replicas) 1 | ternary "OnDelete" "RollingUpdate" }}
  selector:
    matchLabels:
      {{- include "streamrare.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "streamrare.selector" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum .Values.config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A service's variables could be mistaken for STREAMRARE_* settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: streamrare
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - watch
            - {{ required "set source, as kafka://broker:9092/payments" .Values.source | quote }}
            - --config=/etc/streamrare/streamrare.toml
            - --state=/var/lib/streamrare/state
            - --listen=0.0.0.0:8080
            - --max-memory={{ .Values.maxMemory }}
          {{- with .Values.secrets.token }}
          env:
            - name: STREAMRARE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
          {{- end }}
          # A later Secret overrides an earlier one, so secrets.env may set the masking key too.
          envFrom:
            - secretRef: {name: {{ include "streamrare.maskKeySecret" . | quote }}}
            {{- range .Values.secrets.env }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          # The port opens before the state is loaded, and /healthz returns 200 during loading.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamrare}
            - {name: config, mountPath: /etc/streamrare, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $secret := .Values.secrets.files }}
            - {name: secret-{{ $index }}, mountPath: /etc/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- range $index, $secret := .Values.secrets.files }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288}  # 0440
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
