# Pitstop writes no ConfigMap but its own, and nobody else can make one of those or change what it holds.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-copies
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}]
  matchConditions:
  - name: from-pitstop-or-to-a-copy
    expression: >-
      request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop' ||
      request.operation != 'DELETE' && object.metadata.name.startsWith('pitstop-copy-')
  variables:
  - {name: isPitstop, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'"}
  - {name: sides, expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"}
  validations:
  - reason: Forbidden
    message: only Pitstop writes the ConfigMaps whose names start with pitstop-copy-; edit the one that the workload names
    expression: >-
      variables.isPitstop || request.operation == 'UPDATE' && object.?data == oldObject.?data &&
      object.?binaryData == oldObject.?binaryData && object.?immutable == oldObject.?immutable
  - reason: Forbidden
    message: Pitstop writes only its own copies, and gives none another owner
    expression: >-
      !variables.isPitstop ||
      variables.sides.all(o, o.metadata.name.startsWith('pitstop-copy-') && o.metadata.?labels[?'pitstop.dev/copy'].hasValue()) &&
      (request.operation != 'UPDATE' || object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences)
  - reason: Forbidden
    message: Pitstop writes copies only in enabled namespaces
    expression: >-
      !variables.isPitstop || request.operation == 'DELETE' ||
      namespaceObject.metadata.?labels[?'pitstop.dev/enabled'].orValue('') == 'true' &&
      namespaceObject.metadata.name != '{{ .Release.Namespace }}'
{{- include "pitstop.binding" (list . "pitstop-copies") }}
