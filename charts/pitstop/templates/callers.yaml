{{- with .Values.clientCA }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: pitstop-client-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" $ | nindent 4 }}
data: {ca.crt: {{ toJson . }}}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "pitstop.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: webhooks}]
    from: {{ required "networkPolicy.apiServer must say where the API server calls from" (.Values.networkPolicy.apiServer | default nil) | toJson }}
  {{- with .Values.networkPolicy.monitoring }}
  - ports: [{port: admin}]
    from: {{ toJson . }}
  {{- end }}
{{- end }}
