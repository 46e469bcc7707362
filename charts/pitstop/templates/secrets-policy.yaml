# Pitstop never reads a workload's Secrets, so it cannot see that an immutable one is made again. The API server can,
# and this has it tell whoever does so. It refuses nothing, and sends nothing to Pitstop.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pitstop-immutable-secrets
  labels: {{- include "pitstop.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels: {pitstop.dev/enabled: "true"}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [DELETE]}]
  validations:
  - message: >-
      this Secret is immutable, so a container that Pitstop restarts in place keeps its content even if it is created again;
      give the new one another name, or delete the pods that use it
    expression: "!oldObject.?immutable.orValue(false)"
{{- include "pitstop.binding" (list . "pitstop-immutable-secrets") | replace "[Deny]" "[Warn]" }}
