{{- $certificates := .Values.certificates }}
{{- $mounted := ne $certificates.source "SelfSigned" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "pitstop.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "pitstop.selector" . | fromYaml) .Values.podLabels | toJson }}
      # The clients' CA is read once, so a new one needs new pods.
      annotations: {{ merge (dict "checksum/client-ca" (sha256sum .Values.clientCA)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: pitstop
      priorityClassName: {{ .Values.priorityClassName | default "pitstop" | quote }}
      {{- include "pitstop.pod" . | nindent 6 }}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "pitstop.selector" . | nindent 12 }}
      containers:
      - name: pitstop
        {{- include "pitstop.container" . | nindent 8 }}
        args:
        - serve
        - {{ printf "--log=%s" .Values.log.level | quote }}
        - --output={{ .Values.log.format }}
        {{- include "pitstop.customArguments" . | indent 8 }}
        {{- if include "pitstop.podConfigMaps" . }}
        - --pod-config-maps
        {{- end }}
        {{- if (.Values.rights).createReplicaSets }}
        - --create-replica-sets
        {{- end }}
        {{- if (.Values.rights).rerunInitContainers }}
        - --rerun-init-containers
        {{- end }}
        {{- if (.Values.rights).exec }}
        - --exec
        {{- end }}
        {{- $secrets := dict }}
        {{- range list (list "provider" "analysis-providers" (.Values.analysis).providers) (list "receiver" "receivers" (.Values.notifications).receivers) }}
        {{- $kind := first . }}
        {{- $flag := index . 1 }}
        {{- $all := dict }}
        {{- range $name, $address := last . }}
        {{- $_ := set $all $name (pick $address "type" "url" "namespaceSelector") }}
        {{- with $address.secretName }}
        {{- $_ := set $secrets (print $kind "-" $name) . }}
        {{- $_ := set (get $all $name) "folder" (print "/secrets/" $kind "-" $name) }}
        {{- end }}
        {{- end }}
        {{- with $all }}
        - {{ toJson . | replace "$" "$$" | print "--" $flag "=" | quote }}
        {{- end }}
        {{- end }}
        {{- if $mounted }}
        - --tls-cert=/tls/tls.crt
        - --tls-key=/tls/tls.key
        {{- end }}
        {{- if .Values.clientCA }}
        - --client-ca=/client-ca/ca.crt
        {{- end }}
        ports:
        # The one port that a private GKE cluster leaves open from the control plane to pods.
        - {name: webhooks, containerPort: 10250}
        - {name: admin, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /readyz, port: admin}
          periodSeconds: 2
          timeoutSeconds: 3
        livenessProbe:
          httpGet: {path: /healthz, port: admin}
          timeoutSeconds: 3
          failureThreshold: 6
        volumeMounts:
        {{- range $name, $_ := $secrets }}
        - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
        {{- end }}
        {{- if .Values.clientCA }}
        - {name: client-ca, mountPath: /client-ca, readOnly: true}
        {{- end }}
        {{- if $mounted }}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
      volumes:
      {{- range $name, $secret := $secrets }}
      {{- /* A missing Secret must not keep the webhooks from starting. */}}
      - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}, optional: true}}
      {{- end }}
      {{- if .Values.clientCA }}
      - {name: client-ca, configMap: {name: pitstop-client-ca}}
      {{- end }}
      {{- if $mounted }}
      - name: tls
        secret:
          {{- if eq $certificates.source "Secret" }}
          secretName: {{ required "certificates.secretName is required with source Secret" $certificates.secretName | quote }}
          {{- else }}
          secretName: pitstop-cert-manager-tls
          {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  selector: {{- include "pitstop.selector" . | nindent 4 }}
  ports:
  - {name: webhooks, port: 443, targetPort: webhooks}
  - {name: admin, port: 8080, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pitstop.selector" . | nindent 6 }}
