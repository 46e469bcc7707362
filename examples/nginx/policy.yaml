# Apply this before the chart, so that the first pods get their copies too.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: web
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updateStrategy:
    maxUnavailable: 1
  config:
    versioned: true
  steps:
  - {upgrade: 1, approval: true}
