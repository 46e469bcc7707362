{{- $selfSigned := eq .Values.certificates.source "SelfSigned" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pitstop
  labels: {{- include "pitstop.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets, controllerrevisions], verbs: [get, list, watch]}
# To see the load balancers that ignore Ready.
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
# Creating is for image pullers and dry runs, and puller-policy.yaml confines it. own-writes-policy.yaml confines the other writes.
- {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/status, pods/resize], verbs: [patch]}
# To size a Deployment's ReplicaSets, to mark a hold, and to keep it from tripping the progress deadline.
- {apiGroups: [apps], resources: [replicasets, deployments, deployments/status], verbs: [patch]}
# To move a pod to another ReplicaSet where owner references are protected, as on OpenShift.
- {apiGroups: [apps], resources: [replicasets/finalizers], verbs: [update]}
- {apiGroups: [pitstop.dev], resources: [upgradepolicies, clusterupgradepolicies, sidecarupgrades], verbs: [get, list, watch]}
# For the copies of ClusterUpgradePolicies. authors-policy.yaml confines it.
- {apiGroups: [pitstop.dev], resources: [upgradepolicies], verbs: [create, patch, delete]}
- {apiGroups: [pitstop.dev], resources: [sidecarupgrades/status], verbs: [update]}
- {apiGroups: [pitstop.dev], resources: [upgradepolicies/status, clusterupgradepolicies/status], verbs: [patch]}
- {apiGroups: [pitstop.dev], resources: [upgradeledgers], verbs: [get, list, watch, create, update, patch, delete]}
# To hold a custom workload by its partition, from when its CRD arrives.
{{- include "pitstop.customRights" (list . "get, list, watch, patch") }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
  resourceNames:
  {{- range include "pitstop.customKinds" . | fromJsonArray }}
  - {{ printf "%s.%s" .resource .group | quote }}
  {{- end }}
{{- if include "pitstop.podConfigMaps" . }}
# To see what a restart would read, and to give pods copies. copies-policy.yaml confines the writes.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [watch]}
{{- end }}
# rights-policies.yaml confines these.
{{- if (.Values.rights).createReplicaSets }}
- {apiGroups: [apps], resources: [replicasets], verbs: [create]}
- {apiGroups: [apps], resources: [deployments/finalizers], verbs: [update]}
{{- end }}
{{- if (.Values.rights).rerunInitContainers }}
- {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
{{- end }}
{{- if (.Values.rights).exec }}
- {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
{{- end }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if $selfSigned }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [pitstop, 00-pitstop]
  verbs: [get, list, watch, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pitstop
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "pitstop.labels" . | nindent 4 }}
rules:
# RBAC cannot limit create by name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [pitstop], verbs: [get, list, watch, update]}
{{- if $selfSigned }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [pitstop-tls], verbs: [get, list, watch, update]}
{{- end }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: pitstop
  {{- if eq $role "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "pitstop.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: pitstop}
subjects: [{kind: ServiceAccount, name: pitstop, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
---
# Those who may edit a namespace's workloads may write its policies. Nobody but Pitstop writes a ledger,
# and no role is shipped for SidecarUpgrades: writing one is cluster-admin power.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pitstop-edit
  labels:
    {{- include "pitstop.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- {apiGroups: [pitstop.dev], resources: [upgradepolicies], verbs: [create, update, patch, delete, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pitstop-view
  labels:
    {{- include "pitstop.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [pitstop.dev], resources: [upgradepolicies, upgradeledgers], verbs: [get, list, watch]}
