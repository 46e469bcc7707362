apiVersion: v1
kind: ConfigMap
metadata:
  name: web
data:
  nginx.conf: |
    daemon off;
    user root;
    pid /tmp/nginx.pid;
    events {}
    http {
      access_log off;
      server {
        listen 8080;
        location /healthz { return 200; }
        location / { return {{ .Values.answer }}; }
      }
    }
---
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
      annotations:
        checksum/config: {{ sha256sum .Values.answer | quote }}
    spec:
      containers:
      - name: app
        image: {{ .Values.image }}
        command: [nginx, -e, stderr, -c, /config/nginx.conf]
        ports: [{containerPort: 8080}]
        readinessProbe:
          httpGet: {path: /healthz, port: 8080}
          periodSeconds: 1
          timeoutSeconds: 10
        volumeMounts:
        - {name: config, mountPath: /config}
        - {name: temporary, mountPath: /var/lib/nginx}
      volumes:
      - {name: config, configMap: {name: web}}
      - {name: temporary, emptyDir: {}}
