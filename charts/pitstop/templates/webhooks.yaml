apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Configurations are called in the order of their names, and a mesh has to see the containers that Pitstop injects.
  name: 00-pitstop
  {{- include "pitstop.webhookMetadata" . | nindent 2 }}
webhooks:
- name: first.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate-first") | nindent 2 }}
  {{- include "pitstop.pods" "CREATE" | nindent 2 }}
  # Another webhook may inject a sidecar after this one has run.
  reinvocationPolicy: IfNeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: pitstop
  {{- include "pitstop.webhookMetadata" . | nindent 2 }}
webhooks:
- name: new-pods.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate") | nindent 2 }}
  {{- include "pitstop.pods" "CREATE" | nindent 2 }}
  # For the pods that first.pitstop.dev has not finished with: those whose values are to move after other injectors
  # have read them, and all of them while that webhook lacks its caBundle.
  matchConditions:
  - name: not-gated-yet
    expression: "!object.metadata.?labels[?'pitstop.dev/gated'].hasValue()"
- name: pod-images.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate") | nindent 2 }}
  {{- include "pitstop.imageChanges" . | nindent 2 }}
- name: replicasets.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate") | nindent 2 }}
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [CREATE, UPDATE], scope: Namespaced}]
  matchConditions:
  {{- include "pitstop.fromController" (list "deployment-controller") | nindent 2 }}
  - name: resizes-or-promotes
    expression: >-
      oldObject == null || object.spec.replicas != oldObject.spec.replicas ||
      object.metadata.?annotations[?'deployment.kubernetes.io/revision'] !=
      oldObject.metadata.?annotations[?'deployment.kubernetes.io/revision']
# It fails open, so that a release can be paused while Pitstop is down.
- name: steering.pitstop.dev
  {{- include "pitstop.call" (list . "/mutate") | nindent 2 }}
  failurePolicy: Ignore
  rules: [{apiGroups: [pitstop.dev], apiVersions: [v1alpha1], resources: [upgradepolicies, sidecarupgrades], operations: [CREATE, UPDATE]}]
  matchConditions:
  - name: steers
    expression: >-
      ['pause', 'promote', 'abort', 'retry', 'steered'].map(name, 'pitstop.dev/' + name).exists(key,
      object.metadata.?annotations[?key].orValue('') != (oldObject == null ? '' : oldObject.metadata.?annotations[?key].orValue('')))
- name: partitions.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate") | nindent 2 }}
  rules:
  {{- range include "pitstop.customKinds" . | fromJsonArray }}
  - {apiGroups: [{{ .group | quote }}], apiVersions: [{{ .version | quote }}], resources: [{{ .resource | quote }}], operations: [UPDATE], scope: Namespaced}
  {{- end }}
  matchConditions:
  - name: held-or-changes-the-template
    expression: >-
      oldObject.metadata.?annotations[?'pitstop.dev/partition'].hasValue() ||
      object.?spec.?template != oldObject.?spec.?template
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: pitstop
  {{- include "pitstop.webhookMetadata" . | nindent 2 }}
webhooks:
- name: gate.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  {{- include "pitstop.imageChanges" . | nindent 2 }}
- name: hold.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  {{- include "pitstop.pods" "DELETE" | nindent 2 }}
  matchConditions:
  {{- include "pitstop.fromController" (list "statefulset-controller" "daemon-set-controller" "replicaset-controller") | nindent 2 }}
- name: history.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [DELETE], scope: Namespaced}]
  matchConditions:
  # The garbage collector sends a precondition.
  - name: not-a-clean-up
    expression: "!request.?options.?preconditions.hasValue()"
- name: bookkeeping.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  {{- include "pitstop.pods" "UPDATE" | replace "[pods]" "[pods, pods/status]" | nindent 2 }}
  matchConditions:
  - name: from-someone-else
    expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'
  - name: changes-a-mark
    expression: >-
      ['pitstop.dev/upgrade', 'pitstop.dev/copies'].exists(key,
      object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) ||
      object.spec.?schedulingGates != oldObject.spec.?schedulingGates ||
      ['pitstop.dev/in-flight', 'pitstop.dev/gated', 'pitstop.dev/held', 'pitstop.dev/added'].exists(key,
      object.metadata.?labels[?key] != oldObject.metadata.?labels[?key]) ||
      object.?status.?conditions.orValue([]).filter(c, c.type.startsWith('pitstop.dev/')) !=
      oldObject.?status.?conditions.orValue([]).filter(c, c.type.startsWith('pitstop.dev/'))
# These two keep a hold that the user asked for while Pitstop is down. They match only a controller's own
# rollout writes, on the objects that Pitstop has marked.
- name: held-replicasets.pitstop.dev
  {{- include "pitstop.heldCall" . | nindent 2 }}
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [replicasets], operations: [CREATE, UPDATE], scope: Namespaced}]
  matchConditions:
  {{- include "pitstop.fromController" (list "deployment-controller") | nindent 2 }}
  - name: held
    expression: object.metadata.?annotations[?'pitstop.dev/held'].hasValue()
  - name: resizes
    expression: "object.spec.replicas != (oldObject == null ? 0 : oldObject.spec.replicas)"
  - name: not-scaling
    expression: >-
      oldObject == null || oldObject.spec.replicas == 0
      ? string(object.spec.replicas) != object.metadata.?annotations[?'deployment.kubernetes.io/desired-replicas'].orValue('')
      : object.metadata.?annotations[?'deployment.kubernetes.io/desired-replicas'] ==
      oldObject.metadata.?annotations[?'deployment.kubernetes.io/desired-replicas']
- name: held-pods.pitstop.dev
  {{- include "pitstop.heldCall" . | nindent 2 }}
  {{- include "pitstop.pods" "DELETE" | nindent 2 }}
    matchLabels: {pitstop.dev/held: "true"}
  matchConditions:
  {{- include "pitstop.fromController" (list "statefulset-controller" "daemon-set-controller") | nindent 2 }}
  - name: alive
    expression: "!(oldObject.status.phase in ['Failed', 'Succeeded'])"
  # Without per-controller credentials, the garbage collector and the evictors have the same user name.
  - name: not-a-clean-up
    expression: >-
      request.?name.orValue('') != '' && !has(oldObject.metadata.deletionTimestamp) &&
      !request.?options.?preconditions.hasValue() && request.?options.?gracePeriodSeconds.orValue(1) != 0 &&
      !oldObject.status.?conditions.orValue([]).exists(c, c.type == 'DisruptionTarget' && c.status == 'True')
# This hands Pitstop the pod of its own dry run, before a quota refuses that. It matches nobody else's request.
- name: previews.pitstop.dev
  {{- include "pitstop.heldCall" . | nindent 2 }}
  {{- include "pitstop.pods" "CREATE" | nindent 2 }}
  matchConditions:
  - name: from-pitstop
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pitstop'
  - name: asks-for-its-pod
    expression: request.?dryRun.orValue(false) && request.?options.?fieldManager.orValue('') == 'pitstop-echo'
- name: workloads.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  rules:
  - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: Namespaced}
  - apiGroups: [apps.kruise.io]
    apiVersions: [v1alpha1, v1beta1]
    resources: [clonesets, statefulsets, daemonsets, sidecarsets]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: changes-the-spec
    expression: oldObject == null || object.?spec != oldObject.?spec
- name: deleted-policies.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  rules: [{apiGroups: [pitstop.dev], apiVersions: [v1alpha1], resources: [upgradepolicies], operations: [DELETE]}]
  matchConditions:
  - name: stops-a-release
    expression: oldObject.?status.?workloads.orValue([]).exists(it, it.?phase.orValue('') in ['Held', 'Blocked'])
- name: policies.pitstop.dev
  {{- include "pitstop.call" (list . "/validate") | nindent 2 }}
  failurePolicy: Fail
  rules:
  - {apiGroups: [pitstop.dev], apiVersions: [v1alpha1], resources: [upgradepolicies, clusterupgradepolicies, sidecarupgrades], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: changes-the-spec
    expression: oldObject == null || object.?spec != oldObject.?spec
