{{- if eq .Values.certificates.source "CertManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  secretName: pitstop-cert-manager-tls
  dnsNames: [pitstop.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certificates.issuerRef | default (dict "kind" "Issuer" "name" "pitstop") | toJson }}
{{- if not .Values.certificates.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
