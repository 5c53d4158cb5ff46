{{- if not .Values.existingSecret }}
{{- $known := (lookup "v1" "Secret" .Release.Namespace "slots").data }}
apiVersion: v1
kind: Secret
metadata:
  name: slots
  # Like the claims, it outlives the release: the database cannot be read without its key.
  annotations: {helm.sh/resource-policy: keep}
{{- if not .Values.manager.enabled }}
data:
  join-token: {{ required "With no manager here, set agent.token." .Values.agent.token | b64enc }}
{{- else if $known }}
data: {{ toJson $known }}
{{- else }}
{{- $tls := genSelfSignedCert "jupyter-slots" nil (list "slots-manager") 3650 }}
{{- $fingerprint := regexReplaceAll "-----[A-Z ]+-----|\\s" $tls.Cert "" | b64dec | sha256sum }}
data:
  tls.crt: {{ b64enc $tls.Cert }}
  tls.key: {{ b64enc $tls.Key }}
  database.key: {{ randBytes 32 | replace "+" "-" | replace "/" "_" | b64enc }}
  join-token: {{ printf "slots.%s.%s" (randBytes 32 | sha256sum | trunc 32) $fingerprint | b64enc }}
  metrics-token: {{ randAlphaNum 43 | b64enc }}
{{- end }}
{{- end }}
