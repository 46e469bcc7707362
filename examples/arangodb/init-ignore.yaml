# The rotation rules of kube-arangodb as change rules, with its init container mode "ignore".
# Not expressed: tolerations, adding or changing the timezone, and reordered env beside an ignorable change.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: arangodb
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: arangodb}
  changeRules:
  # Init containers may change freely.
  - {field: spec.initContainers, treatAs: Silent}

  # The database server.
  - {containers: [server], field: image, treatAs: Recreate}
  - containers: [server]
    field: command
    names: [--server.early-connections]
    prefixes: [--server.early-connections=]
    treatAs: Silent
  - containers: [server]
    field: command
    prefixes: [--log.level]
    treatAs: Reload
    reload: {name: log-level}
  - containers: [server]
    field: command
    names: [--server.early-connections]
    prefixes: [--server.early-connections=]
    only: Reordered
    treatAs: Silent
  - {containers: [server], field: ports, treatAs: Silent}
  - {containers: [server], field: envFrom, names: [arangodb-operator-feature-config-map], treatAs: Silent}
  - {containers: [server], field: envFrom, only: Reordered, treatAs: Silent}
  - containers: [server]
    field: env
    names:
    - ARANGODB_ZONE
    - ARANGODB_OVERRIDE_SERVER_GROUP
    - ARANGODB_OVERRIDE_DEPLOYMENT_MODE
    - ARANGODB_OVERRIDE_VERSION
    - ARANGODB_OVERRIDE_ENTERPRISE
    treatAs: Silent

  # Its probes. Readiness and liveness may change only where the operator manages them.
  - {containers: [server], field: startupProbe, treatAs: Silent}
  - containers: [server]
    field: readinessProbe.exec.command
    when: {field: readinessProbe.exec.command.0, equals: /lifecycle/tools/arangodb_operator}
    treatAs: Silent
  - containers: [server]
    field: readinessProbe.terminationGracePeriodSeconds
    only: Removed
    when: {field: readinessProbe.exec.command.0, equals: /lifecycle/tools/arangodb_operator}
    treatAs: Silent
  - containers: [server]
    field: livenessProbe
    names: [exec, failureThreshold]
    when: {field: livenessProbe.exec.command.0, equals: /lifecycle/tools/arangodb_operator}
    treatAs: Silent
  - containers: [server]
    field: livenessProbe.terminationGracePeriodSeconds
    only: Removed
    when: {field: livenessProbe.exec.command.0, equals: /lifecycle/tools/arangodb_operator}
    treatAs: Silent

  # Every container.
  - {containers: [server, exporter], field: lifecycle, treatAs: Silent}
  - {containers: ["*"], field: env, names: [MY_POD_NAME, MY_POD_NAMESPACE, MY_NODE_NAME, NODE_NAME], treatAs: Silent}
  - {containers: ["*"], field: volumeMounts, names: [lifecycle], treatAs: Silent}
  - {containers: ["*"], field: resources, treatAs: Recreate}

  # The pod.
  - {field: metadata.labels, treatAs: Silent}
  - {field: metadata.annotations, treatAs: Silent}
  - {field: spec.schedulerName, treatAs: Silent}
  - {field: spec.terminationGracePeriodSeconds, treatAs: Silent}
  - {field: spec.affinity, treatAs: Silent}
  - {field: spec.securityContext, only: EmptyOrAbsent, treatAs: Silent}
