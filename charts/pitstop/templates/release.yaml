{{/* The pre-delete hook. Its rights exist only while it runs. */}}
{{- define "pitstop.releaseMetadata" -}}
name: pitstop-release
labels: {{- include "pitstop.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  # Before 3.3, Argo CD runs no pre-delete hook. This one works just as well once the rest is gone.
  argocd.argoproj.io/hook: PostDelete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "pitstop.releaseMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "pitstop.releaseMetadata" . | nindent 2 }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [pitstop, 00-pitstop]
  verbs: [get, delete]
- {apiGroups: [apps], resources: [deployments/scale], resourceNames: [pitstop], verbs: [patch]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [get]}
- {apiGroups: [apps], resources: [deployments], verbs: [patch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
- {apiGroups: [pitstop.dev], resources: [upgradeledgers], verbs: [list, delete]}
# To name the held releases that Kubernetes will roll out.
- {apiGroups: [pitstop.dev], resources: [upgradepolicies], verbs: [list]}
{{- include "pitstop.customRights" (list . "list, patch") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "pitstop.releaseMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pitstop-release}
subjects: [{kind: ServiceAccount, name: pitstop-release, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "pitstop.releaseMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {app.kubernetes.io/name: pitstop, app.kubernetes.io/component: release}
    spec:
      serviceAccountName: pitstop-release
      restartPolicy: Never
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "pitstop.pod" . | nindent 6 }}
      containers:
      - name: release
        {{- include "pitstop.container" . | nindent 8 }}
        args:
        - hand-back
        {{- include "pitstop.customArguments" . | indent 8 }}
