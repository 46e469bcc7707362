# New values of variables and arguments go in place. The policy comes first, since pods are prepared as they are created.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata:
  name: web
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updateStrategy:
    maxUnavailable: 1
  changeRules:
  # Reloader sets the second kind whenever a ConfigMap changes. Its STAKATER_…_SECRET has to be among the names.
  - {containers: [app], field: env, names: [GIT_SHA], prefixes: [STAKATER_], treatAs: Restart}
  - {containers: [app], field: args, prefixes: [--level=], treatAs: Restart}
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
      containers:
      - name: app
        image: demo.local/app:v1
        command: [sh, -c, 'trap exit TERM; httpd -f -p 8080 -h /www & wait', app]
        args: [--level=info, --release=$(RELEASE)]
        env:
        - {name: GIT_SHA, value: 1a2b3c}
        - {name: RELEASE, value: web@$(GIT_SHA)}
        - {name: STAKATER_WEB_CONFIGMAP, value: 5d41402a}
        readinessProbe:
          httpGet: {port: 8080}
          periodSeconds: 1
          timeoutSeconds: 10
