{{- $part := list $ "agent" }}
{{- $own := dict "image" .Values.image "pod" (dict "spec" (dict "imagePullSecrets" .Values.imagePullSecrets)) }}
{{- $kernels := dict "KubernetesConfig" (mergeOverwrite $own .Values.kernels) }}
{{- $manager := .Values.agent.manager }}
{{- if .Values.manager.enabled }}
{{- $manager = $manager | default "https://$(SLOTS_MANAGER_SERVICE_HOST):8830" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slots-agent
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "slots.labels" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "slots.labels" "agent" | nindent 8 }}
      annotations:
        traits: {{ merge $kernels .Values.agent.traits | toJson | quote }}
    spec:
      {{- include "slots.pod" $part | nindent 6 }}
      serviceAccountName: slots-agent
      containers:
        - {{- include "slots.container" $part | nindent 10 }}
          args:
            - agent
            - {{ printf "--manager=%s" (required "With no manager here, set agent.manager." $manager) | quote }}
            - {{ print "--name=" .Values.agent.name | quote }}
            - {{ print "--scaling-group=" .Values.agent.scalingGroup | quote }}
            - {{ print "--address=" (.Values.agent.address | default "$(SLOTS_AGENT_SERVICE_HOST)") | quote }}
            - --state-dir=/var/lib/jupyter-slots/agent
            - --config=/etc/jupyter-slots/traits.json
            - --AgentConfig.runtime=kubernetes
            - --Gateway.port=8831
          env:
            - {name: HOME, value: /tmp}
            - name: JUPYTER_SLOTS_JOIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "slots.secret" . }}, key: join-token}}
          ports: [{name: tls, containerPort: 8831}]
          volumeMounts:
            - {name: state, mountPath: /var/lib/jupyter-slots}
            - {name: settings, mountPath: /etc/jupyter-slots}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: slots-agent}
        - name: settings
          downwardAPI:
            items: [{path: traits.json, fieldRef: {fieldPath: "metadata.annotations['traits']"}}]
        - {name: tmp, emptyDir: {}}
---
{{ include "slots.service" $part }}
---
{{ include "slots.claim" $part }}
