apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "pitstop.webhookMetadata" . | nindent 2 }}
webhooks:
- name: new-pods.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/mutate") | nindent 2 }}
  {{- include "pitstop.pods" "CREATE" | nindent 2 }}
  # Another webhook may inject a sidecar after this one has run.
  reinvocationPolicy: IfNeeded
  matchConditions:
  - name: keeps-running
    expression: object.spec.restartPolicy == 'Always'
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
metadata: {{- include "pitstop.webhookMetadata" . | nindent 2 }}
webhooks:
- name: gate.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  {{- include "pitstop.imageChanges" . | nindent 2 }}
- name: hold.pitstop.dev
  {{- include "pitstop.workloadCall" (list . "/validate") | nindent 2 }}
  {{- include "pitstop.pods" "DELETE" | nindent 2 }}
  matchConditions:
  {{- include "pitstop.fromController" (list "statefulset-controller" "daemon-set-controller" "replicaset-controller") | nindent 2 }}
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
- name: policies.pitstop.dev
  {{- include "pitstop.call" (list . "/validate") | nindent 2 }}
  failurePolicy: Fail
  rules:
  - {apiGroups: [pitstop.dev], apiVersions: [v1alpha1], resources: [upgradepolicies, sidecarupgrades], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: changes-the-spec
    expression: oldObject == null || object.?spec != oldObject.?spec
