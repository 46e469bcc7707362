# One policy for every workload of the namespace that is labelled tier=web.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: web-tier}
spec:
  workloadSelector: {matchLabels: {tier: web}}
  steps:
  - {upgrade: 1, soak: 2m}
  - {upgrade: 50%, approval: true}
  topology: {nodeLabel: topology.kubernetes.io/zone}
