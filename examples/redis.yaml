# Three Redis pods, each with a Sentinel. The replicas go first, and the primary fails over before it is drained.
# It needs the chart's value rights.exec, and an image with redis-server, redis-cli and a shell.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: store}
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  updateStrategy: {maxUnavailable: 1}
  config: {versioned: true}
  leader:
    exec: {command: [sh, -c, 'redis-cli -p 26379 sentinel get-master-addr-by-name main | grep -qxF "$POD_IP"']}
  hooks:
    # redis-cli exits with 0 when it is refused, and Sentinel can still give up after it has said OK.
    beforeDrain:
      exec:
        command:
        - sh
        - -ec
        - |
          redis-cli -p 26379 sentinel failover main | grep -qx OK
          for second in 1 2 3 4 5 6 7 8 9 10; do
            sleep 1
            redis-cli -p 26379 sentinel get-master-addr-by-name main | grep -qxF "$POD_IP" || exit 0
          done
          exit 1
      timeout: 1m
---
apiVersion: v1
kind: ConfigMap
metadata: {name: store}
data:
  redis.conf: |
    appendonly yes
    repl-diskless-sync-delay 0
    protected-mode no
    maxclients 1000
---
# Clients ask any Sentinel where the primary is.
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports: [{name: sentinel, port: 26379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 3
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store}
      annotations: {checksum/config: "1"}
    spec:
      containers:
      - name: redis
        image: demo.local/redis:v1
        command:
        - sh
        - -ec
        - |
          primary=$(sh -c "$FIND_PRIMARY")
          [ "$primary" = "$POD_IP" ] || set -- --replicaof "$primary" 6379
          exec redis-server /etc/redis/redis.conf --dir /data "$@"
        env: &env
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - name: FIND_PRIMARY
          value: |
            until timeout 2 redis-cli -h "$STORE_SERVICE_HOST" -p 26379 sentinel get-master-addr-by-name main | head -n1 | grep .; do
              # With no Sentinel to ask, the first pod starts as the primary.
              [ "$HOSTNAME" != store-0 ] || exec echo "$POD_IP"
              sleep 1
            done
        readinessProbe:
          exec: {command: [sh, -c, "redis-cli info replication | grep -qE '^(role:master|master_link_status:up)'"]}
          periodSeconds: 2
        volumeMounts: [{name: data, mountPath: /data}, {name: config, mountPath: /etc/redis}]
      - name: sentinel
        image: demo.local/redis:v1
        command:
        - sh
        - -ec
        - |
          cat >/tmp/sentinel.conf <<END
          sentinel myid $(echo "$HOSTNAME" | sha1sum | head -c40)
          sentinel monitor main $(sh -c "$FIND_PRIMARY") 6379 2
          sentinel down-after-milliseconds main 5000
          sentinel failover-timeout main 10000
          END
          exec redis-server /tmp/sentinel.conf --sentinel
        env: *env
        readinessProbe: {tcpSocket: {port: 26379}, periodSeconds: 2}
      volumes: [{name: config, configMap: {name: store}}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
