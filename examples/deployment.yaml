# An ordinary Deployment. Nothing in it is Pitstop's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: demo.local/app:v1
        readinessProbe:
          httpGet: {port: 8080}
          periodSeconds: 1
---
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: web
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updateStrategy:
    maxUnavailable: 1
