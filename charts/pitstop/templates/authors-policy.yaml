# A policy can hold a workload or restart its pods, so writing one takes the right to patch that workload.
# The API server checks this itself, with Pitstop up or down. One expression can afford only two such checks.
{{- $resources := dict "apps/Deployment" "deployments" "apps/StatefulSet" "statefulsets" "apps/DaemonSet" "daemonsets" }}
{{- range include "pitstop.customKinds" . | fromJsonArray }}
{{- $_ := set $resources (printf "%s/%s" .group .kind) .resource }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-authors
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [pitstop.dev], apiVersions: ["*"], resources: [upgradepolicies], operations: [CREATE, UPDATE, DELETE]}]
  matchConditions:
  - name: not-a-clean-up
    expression: >-
      !(request.userInfo.username in ['system:kube-controller-manager',
      'system:serviceaccount:kube-system:namespace-controller', 'system:serviceaccount:kube-system:generic-garbage-collector'])
  variables:
  - {name: isPitstop, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'"}
  - {name: resources, expression: {{ toJson $resources | quote }}}
  - {name: specs, expression: "[dyn(object), dyn(oldObject)].filter(o, o != null && has(o.spec)).map(o, o.spec)"}
  - name: targets
    expression: >-
      variables.specs.filter(s, has(s.targetRef)).map(s, {
        'group': string(s.targetRef.?apiVersion.orValue('')).split('/')[0],
        'kind': string(s.targetRef.?kind.orValue('')), 'name': string(s.targetRef.?name.orValue(''))
      }).filter(t, (t.group + '/' + t.kind) in variables.resources)
  - name: commands
    expression: >-
      [dyn(object), dyn(oldObject)].map(o, o == null ? [] : [o.?spec.?leader, o.?spec.?config.?reload,
      o.?spec.?hooks.?beforeDrain, o.?spec.?hooks.?beforeStop, o.?spec.?hooks.?afterReady].filter(it, it.?exec.hasValue()))
  validations:
  - reason: Forbidden
    message: giving a policy a command, or other workloads to run it in, needs the right to create pods/exec in the namespace
    expression: >-
      variables.isPitstop || size(variables.commands[0]) == 0 ||
      oldObject != null && variables.commands[0] == variables.commands[1] &&
      object.spec.?targetRef == oldObject.spec.?targetRef && object.spec.?workloadSelector == oldObject.spec.?workloadSelector ||
      authorizer.group('').resource('pods').subresource('exec').namespace(request.namespace).check('create').allowed()
  - reason: Forbidden
    message: Pitstop writes only the copies of ClusterUpgradePolicies
    expression: >-
      !variables.isPitstop || [dyn(object), dyn(oldObject)].all(o, o == null || o.metadata.name.startsWith('cluster-') &&
      o.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'ClusterUpgradePolicy'))
  {{- range $index := list 0 1 }}
  - reason: Forbidden
    messageExpression: "'writing this policy needs the right to patch ' + variables.targets[{{ $index }}].kind + ' ' + variables.targets[{{ $index }}].name"
    expression: >-
      variables.isPitstop || size(variables.targets) <= {{ $index }} || [variables.targets[{{ $index }}]].all(t,
      authorizer.group(t.group).resource(variables.resources[t.group + '/' + t.kind]).namespace(request.namespace).name(t.name).check('patch').allowed())
  {{- end }}
  {{- range $resource := list "deployments" "statefulsets" "daemonsets" }}
  - reason: Forbidden
    message: writing a policy with a workloadSelector needs the right to patch all {{ $resource }} of the namespace
    expression: >-
      variables.isPitstop || !variables.specs.exists(s, has(s.workloadSelector)) ||
      authorizer.group('apps').resource('{{ $resource }}').namespace(request.namespace).check('patch').allowed()
  {{- end }}
{{- include "pitstop.binding" (list . "pitstop-authors") }}
