# Upgrades a mesh proxy in every meshed pod, a tenth of them at a time, without restarting the applications.
apiVersion: pitstop.dev/v1alpha1
kind: SidecarUpgrade
metadata:
  name: proxy
spec:
  selector:
    matchLabels: {mesh: "on"}
  containers:
  - name: proxy
    image: demo.local/app:v2
  updateStrategy:
    maxUnavailable: 10%
