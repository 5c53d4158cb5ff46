{{- if eq .Values.kernels.namespace .Release.Namespace }}
{{- fail "Give kernels.namespace a namespace of its own: whoever makes pods there can read its Secrets." }}
{{- end }}
{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Values.kernels.namespace }}
  labels:
    pod-security.kubernetes.io/enforce: {{ quote .Values.podSecurity }}
  # Deleting it would delete the claims that hold users' files.
  annotations: {helm.sh/resource-policy: keep}
---
{{- end }}
# Only an agent may connect to a kernel's pod. It adds a rule for each session of several kernels.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Namespace }}-kernels
  namespace: {{ quote .Values.kernels.namespace }}
spec:
  podSelector:
    matchLabels: {{- include "slots.labels" "kernel" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8831}, {port: 8832}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "slots.labels" "agent" | nindent 14 }}
