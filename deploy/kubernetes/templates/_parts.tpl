{{- define "slots.labels" -}}
app.kubernetes.io/name: jupyter-slots
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "slots.secret" -}}
{{ .Values.existingSecret | default "slots" | quote }}
{{- end }}

{{/* These take the root, and the name of the part: (list $ "agent"). */}}

{{- define "slots.claim" -}}
{{- $part := last . }}{{ $storage := (get (first .).Values $part).storage -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slots-{{ $part }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: {{ toJson $storage.className }}
  resources: {requests: {storage: {{ toJson $storage.size }}}}
{{- end }}

{{- define "slots.service" -}}
{{- $part := last . }}{{ $service := (get (first .).Values $part).service -}}
apiVersion: v1
kind: Service
metadata:
  name: slots-{{ $part }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ toJson $service.type }}
  selector: {{- include "slots.labels" $part | nindent 4 }}
  ports: [{name: tls, port: {{ eq $part "manager" | ternary 8830 8831 }}}]
{{- end }}

{{- define "slots.pod" -}}
{{- $values := get (first .).Values (last .) -}}
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "slots.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ required "Set `image` to the image that you built from the Dockerfile." $root.Values.image | quote }}
imagePullPolicy: IfNotPresent
command: [jupyter-slots]
resources: {{ toJson (get $root.Values (last .)).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
