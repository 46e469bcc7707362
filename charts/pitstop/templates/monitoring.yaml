{{- $labels := merge (include "pitstop.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: pitstop, namespace: {{ .Release.Namespace | quote }}, labels: {{ toJson $labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pitstop}
  endpoints: [{port: admin, path: /metrics}]
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: pitstop, namespace: {{ .Release.Namespace | quote }}, labels: {{ toJson $labels }}}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
