{{/* A cluster has one Pitstop, so its objects have fixed names. */}}

{{- define "pitstop.selector" -}}
app.kubernetes.io/name: pitstop
app.kubernetes.io/component: server
{{- end }}

{{- define "pitstop.labels" -}}
app.kubernetes.io/name: pitstop
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "pitstop.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "pitstop.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context and the path. */}}
{{- define "pitstop.call" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 3
clientConfig:
  service: {namespace: {{ $root.Release.Namespace | quote }}, name: pitstop, path: {{ index . 1 }}}
  {{- if eq $root.Values.certificates.source "Secret" }}
  caBundle: {{ required "certificates.caBundle is required with source Secret" $root.Values.certificates.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/* The same, for a webhook on pods or workloads: it fails open, and only enabled namespaces call it. */}}
{{- define "pitstop.workloadCall" -}}
{{ include "pitstop.call" . }}
failurePolicy: Ignore
namespaceSelector:
  matchLabels: {pitstop.dev/enabled: "true"}
  matchExpressions:
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ (index . 0).Release.Namespace | quote }}]}
{{- end }}

{{/* Takes the operation. */}}
{{- define "pitstop.pods" -}}
rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [{{ . }}], scope: Namespaced}]
objectSelector:
  matchExpressions: [{key: pitstop.dev/ignore, operator: NotIn, values: ["true"]}]
{{- end }}

{{- define "pitstop.imageChanges" -}}
{{ include "pitstop.pods" "UPDATE" }}
matchConditions:
- name: changes-an-image
  expression: >-
    object.spec.containers.map(c, c.image) != oldObject.spec.containers.map(c, c.image) ||
    object.spec.?initContainers.orValue([]).map(c, c.image) != oldObject.spec.?initContainers.orValue([]).map(c, c.image)
{{- end }}

{{/* Takes the controllers' service accounts. Without per-controller credentials they share one user. */}}
{{- define "pitstop.fromController" -}}
- name: from-the-controller
  expression: >-
    request.userInfo.username in [
    {{- range . }}'system:serviceaccount:kube-system:{{ . }}', {{ end }}'system:kube-controller-manager']
{{- end }}

{{- define "pitstop.webhookMetadata" -}}
labels: {{- include "pitstop.labels" . | nindent 2 }}
annotations:
  # Or AKS edits the namespaceSelectors, and the next upgrade conflicts with it.
  admissions.enforcer/disabled: "true"
{{- if eq .Values.certificates.source "CertManager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/pitstop
{{- end }}
{{- end }}

{{/* Empty if the right is withheld. An upgrade with --reuse-values may lack the value, and gets its default. */}}
{{- define "pitstop.podConfigMaps" -}}
{{- if ne (toString (.Values.rights).podConfigMaps) "false" }}true{{ end }}
{{- end }}

{{/* The custom kinds that a policy can name, as a JSON list. */}}
{{- define "pitstop.customKinds" -}}
{{- $kinds := .Values.customWorkloads }}
{{- range $kind := list "CloneSet" "StatefulSet" "DaemonSet" }}
{{- $kinds = append $kinds (dict "group" "apps.kruise.io" "version" "*" "kind" $kind "resource" (printf "%ss" (lower $kind))) }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{- define "pitstop.customArguments" -}}
{{- range .Values.customWorkloads }}
- {{ printf "--custom-workload=%s/%s/%s/%s" .group .version .kind .resource | quote }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context and the verbs. */}}
{{- define "pitstop.customRights" -}}
{{- range include "pitstop.customKinds" (index . 0) | fromJsonArray }}
- {apiGroups: [{{ .group | quote }}], resources: [{{ .resource | quote }}], verbs: [{{ index $ 1 }}]}
{{- end }}
{{- end }}

{{/* Takes a list: the root context and the name of a ValidatingAdmissionPolicy. */}}
{{- define "pitstop.binding" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ index . 1 }}
  labels: {{- include "pitstop.labels" (index . 0) | nindent 4 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}

{{/* The same as workloadCall, but it fails closed. */}}
{{- define "pitstop.heldCall" -}}
{{ include "pitstop.workloadCall" (list . "/validate") | replace "failurePolicy: Ignore" "failurePolicy: Fail" }}
{{- end }}
