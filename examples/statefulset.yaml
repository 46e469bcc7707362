# A replicated store whose followers go first. The partition holds the last pod until it is set to 0.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: store
spec:
  replicas: 3
  serviceName: store
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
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
  name: store
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  updateStrategy:
    partition: 1
    priorityStrategy:
      weightPriority:
      - weight: 100
        matchSelector:
          matchLabels: {role: follower}
