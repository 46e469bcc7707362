# The init container runs again in each pod, while the old version still serves. It needs rights.rerunInitContainers.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: web
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  changeRules:
  - {initContainers: [migrate], treatAs: Rerun}
  # With this, a new value runs it again too.
  - {initContainers: [migrate], field: env, names: [SCHEMA], treatAs: Restart}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      initContainers:
      - name: migrate
        image: demo.local/app:v1
        command: [sh, -c, 'test "$SCHEMA" -gt 0 || exit 7; echo "$SCHEMA" >>/data/applied']
        env: [{name: SCHEMA, value: "1"}]
        volumeMounts: [{name: data, mountPath: /data}]
      containers:
      - name: app
        image: demo.local/app:v1
        volumeMounts: [{name: data, mountPath: /data}]
        readinessProbe:
          httpGet: {port: 8080}
          periodSeconds: 1
          timeoutSeconds: 10
      volumes:
      - {name: data, emptyDir: {}}
