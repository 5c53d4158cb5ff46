{{- if .Values.manager.enabled }}
{{- $part := list $ "manager" }}
{{- $postgres := .Values.manager.databaseSecret }}
{{- if and (gt (int .Values.manager.replicas) 1) (not $postgres) }}
{{- fail "Several managers need PostgreSQL. Set manager.databaseSecret." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slots-manager
spec:
  replicas: {{ int .Values.manager.replicas }}
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "slots.labels" "manager" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "slots.labels" "manager" | nindent 8 }}
      annotations:
        traits: {{ toJson .Values.manager.traits | quote }}
    spec:
      {{- include "slots.pod" $part | nindent 6 }}
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "slots.labels" "manager" | nindent 20 }}
      containers:
        - {{- include "slots.container" $part | nindent 10 }}
          args:
            - serve
            - --ip=0.0.0.0
            - --ServeConfig.public_host={{ .Values.manager.address | default (printf "slots-manager.%s" .Release.Namespace) }}
            - --no-local-agent
            - --config=/etc/jupyter-slots/traits.json
            - --ManagerConfig.key_file=/etc/jupyter-slots/database.key
          env:
            - {name: HOME, value: /tmp}
            - {name: JUPYTER_SLOTS_STATE_DIR, value: /var/lib/jupyter-slots}
            - name: JUPYTER_SLOTS_JOIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "slots.secret" . }}, key: join-token}}
            - name: JUPYTER_SLOTS_METRICS_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "slots.secret" . }}, key: metrics-token}}
            {{- if $postgres }}
            - name: JUPYTER_SLOTS_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ quote $postgres }}, key: url}}
            {{- end }}
          ports: [{name: tls, containerPort: 8830}]
          readinessProbe:
            httpGet: {scheme: HTTPS, port: tls, path: /health}
            periodSeconds: 1
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {scheme: HTTPS, port: tls, path: /health/live}
            timeoutSeconds: 5
            failureThreshold: 12
          volumeMounts:
            - {name: state, mountPath: /var/lib/jupyter-slots}
            - {name: tls, mountPath: /var/lib/jupyter-slots/tls}
            - {name: settings, mountPath: /etc/jupyter-slots}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: slots-manager}
          {{- end }}
        - name: tls
          secret:
            secretName: {{ include "slots.secret" . }}
            items: [{key: tls.crt, path: certificate.pem}, {key: tls.key, path: key.pem}]
        - name: settings
          projected:
            sources:
              - secret:
                  name: {{ include "slots.secret" . }}
                  items: [{key: database.key, path: database.key}]
              - downwardAPI:
                  items: [{path: traits.json, fieldRef: {fieldPath: "metadata.annotations['traits']"}}]
        - {name: tmp, emptyDir: {}}
---
{{ include "slots.service" $part }}
{{- if not $postgres }}
---
{{ include "slots.claim" $part }}
{{- end }}
{{- end }}
