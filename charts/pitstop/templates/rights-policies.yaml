# These are there even without the rights, so that a right is never granted ahead of its policy.
{{- define "pitstop.confined" -}}
failurePolicy: Fail
matchConditions:
- name: from-pitstop
  expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'
validations:
- message: Pitstop does this only in enabled namespaces
  expression: >-
    namespaceObject.metadata.?labels[?'pitstop.dev/enabled'].orValue('') == 'true' &&
    namespaceObject.metadata.name != '{{ .Release.Namespace }}'
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-replica-sets
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [CREATE]}]
  {{- include "pitstop.confined" . | nindent 2 }}
  - message: Pitstop creates only empty ReplicaSets that a Deployment controls
    expression: >-
      object.spec.replicas == 0 && object.metadata.?ownerReferences.orValue([]).exists(o,
      o.?controller.orValue(false) && o.apiVersion == 'apps/v1' && o.kind == 'Deployment')
{{- include "pitstop.binding" (list . "pitstop-replica-sets") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-reruns
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}]
  variables:
  - name: added
    expression: >-
      object.spec.?ephemeralContainers.orValue([]).filter(c,
      !oldObject.spec.?ephemeralContainers.orValue([]).exists(o, o.name == c.name)).map(c, dyn(c))
  - {name: inits, expression: "object.spec.?initContainers.orValue([]).map(c, dyn(c))"}
  {{- include "pitstop.confined" . | nindent 2 }}
  - message: a rerun is one of the pod's own init containers, but for its image
    expression: >-
      variables.added.all(c, c.name.startsWith('pitstop-rerun-') && !has(c.targetContainerName) &&
      variables.inits.exists(i, !has(i.restartPolicy)
      {{- range list "command" "args" "workingDir" "env" "envFrom" "volumeMounts" "volumeDevices" "securityContext" }} &&
      c.?{{ . }} == i.?{{ . }}
      {{- end }}))
{{- include "pitstop.binding" (list . "pitstop-reruns") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-commands
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/exec], operations: [CONNECT]}]
  {{- include "pitstop.confined" . | nindent 2 }}
  - message: Pitstop's commands get no input and no terminal, and their output is not read
    expression: "!object.?stdin.orValue(false) && !object.?tty.orValue(false) && !object.?stdout.orValue(false)"
{{- include "pitstop.binding" (list . "pitstop-commands") }}
