# RBAC cannot follow a namespace's label, so this confines Pitstop's rights to patch and delete.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-own-writes
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status, pods/resize], operations: [UPDATE, DELETE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [replicasets, deployments, deployments/status], operations: [UPDATE]}
    - {apiGroups: [policy], apiVersions: [v1], resources: [poddisruptionbudgets/status], operations: [UPDATE]}
    {{- range include "pitstop.customKinds" . | fromJsonArray }}
    - {apiGroups: [{{ .group | quote }}], apiVersions: ["*"], resources: [{{ .resource | quote }}], operations: [UPDATE]}
    {{- end }}
  matchConditions:
  - name: from-pitstop
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'
  variables:
  - {name: was, expression: dyn(oldObject)}
  - {name: now, expression: dyn(object)}
  - {name: resource, expression: request.resource.resource}
  - name: free
    expression: >-
      namespaceObject.metadata.?labels[?'pitstop.dev/enabled'].orValue('') == 'true' &&
      namespaceObject.metadata.name != '{{ .Release.Namespace }}' ||
      (variables.resource == 'pods'
        ? variables.was.metadata.?labels.orValue({}).exists(key, key in ['pitstop.dev/in-flight', 'pitstop.dev/puller']) ||
          variables.was.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'pitstop.dev/copies')
        : variables.was.metadata.?annotations[?'pitstop.dev/partition'].hasValue())
  validations:
  - message: Pitstop never changes a workload's template, or a Deployment's spec
    expression: >-
      variables.resource == 'pods' || (variables.resource == 'deployments'
        ? variables.now.spec == variables.was.spec
        : variables.now.?spec.?template == variables.was.?spec.?template)
  - message: outside enabled namespaces Pitstop may only take its own marks off
    expression: >-
      variables.free || request.operation == 'UPDATE' &&
      variables.now.?spec == variables.was.?spec &&
      variables.now.metadata.?ownerReferences == variables.was.metadata.?ownerReferences &&
      variables.now.metadata.?finalizers == variables.was.metadata.?finalizers
      {{- range $map := list "labels" "annotations" }} &&
      variables.now.metadata.?{{ $map }}.orValue({}).all(key, key == 'pitstop.dev/nudge' ||
        variables.now.metadata.?{{ $map }}[?key] == variables.was.metadata.?{{ $map }}[?key]) &&
      variables.was.metadata.?{{ $map }}.orValue({}).all(key, key.startsWith('pitstop.dev/') ||
        variables.now.metadata.?{{ $map }}[?key].hasValue())
      {{- end }}
  - message: outside enabled namespaces Pitstop may only open its gate, end a turn and give a reservation back
    expression: >-
      variables.free || request.?subResource.orValue('') != 'status' || (variables.resource == 'pods'
        ? variables.now.status.?conditions.orValue([]).all(c, c in variables.was.status.?conditions.orValue([]) ||
            [c.type, c.status] in [['pitstop.dev/ready', 'True'], ['pitstop.dev/turn', 'False']]) &&
          variables.was.status.?conditions.orValue([]).all(c, variables.now.status.?conditions.orValue([]).exists(n, n.type == c.type)) &&
          variables.now.status.?phase == variables.was.status.?phase &&
          variables.now.status.?podIPs == variables.was.status.?podIPs &&
          variables.now.status.?containerStatuses == variables.was.status.?containerStatuses
        : variables.resource == 'poddisruptionbudgets' &&
          variables.now.status.disruptionsAllowed <= variables.was.status.disruptionsAllowed &&
          variables.now.status.?disruptedPods.orValue({}).all(pod, pod in variables.was.status.?disruptedPods.orValue({})))
{{- include "pitstop.binding" (list . "pitstop-own-writes") }}
