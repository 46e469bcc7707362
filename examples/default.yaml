# One default for every workload of the enabled namespaces that are labelled env=prod. A namespace's own policy overrides it.
apiVersion: pitstop.dev/v1alpha1
kind: ClusterUpgradePolicy
metadata: {name: prod}
spec:
  namespaceSelector: {matchLabels: {env: prod}}
  mode: InPlaceIfFaster # Pods that start quickly are replaced, under the same steps.
  steps:
  - {upgrade: 1, soak: 2m}
