# Three etcd members. The followers go first, and the leader hands over before it is drained.
# It needs the chart's value rights.exec, and an image with etcd, etcdctl and a shell.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: store}
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  updateStrategy: {maxUnavailable: 1}
  config: {versioned: true}
  leader:
    httpGet: {port: client, path: /metrics, bodyContains: etcd_server_is_leader 1}
  hooks:
    beforeDrain:
      exec:
        command: [sh, -ec, 'next=$(etcdctl member list | grep -v " $HOSTNAME," | head -n1); etcdctl move-leader "${next%%,*}"']
      timeout: 1m
    # A member's port opens before it has caught up. This answers 200 once it can read through the quorum.
    afterReady: {httpGet: {port: client, path: /health}, timeout: 5m}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: store}
data: {ETCD_HEARTBEAT_INTERVAL: "500", ETCD_ELECTION_TIMEOUT: "5000", ETCD_QUOTA_BACKEND_BYTES: "1000100000"}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports: [{name: client, port: 2379}]
---
# A Service for each member, so that its peers find it without DNS, ready or not.
apiVersion: v1
kind: Service
metadata: {name: store-0}
spec: {selector: {statefulset.kubernetes.io/pod-name: store-0}, publishNotReadyAddresses: true, ports: [{port: 2380}]}
---
apiVersion: v1
kind: Service
metadata: {name: store-1}
spec: {selector: {statefulset.kubernetes.io/pod-name: store-1}, publishNotReadyAddresses: true, ports: [{port: 2380}]}
---
apiVersion: v1
kind: Service
metadata: {name: store-2}
spec: {selector: {statefulset.kubernetes.io/pod-name: store-2}, publishNotReadyAddresses: true, ports: [{port: 2380}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: store}}
  template:
    metadata:
      labels: {app: store}
      annotations: {checksum/config: "1"}
    spec:
      containers:
      - name: etcd
        image: demo.local/etcd:v1
        command:
        - sh
        - -ec
        - |
          eval "own=\$STORE_${HOSTNAME##*-}_SERVICE_HOST"
          exec etcd --name "$HOSTNAME" --data-dir /data/etcd \
            --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$STORE_SERVICE_HOST:2379" \
            --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls "http://$own:2380" \
            --initial-cluster "store-0=http://$STORE_0_SERVICE_HOST:2380,store-1=http://$STORE_1_SERVICE_HOST:2380,store-2=http://$STORE_2_SERVICE_HOST:2380"
        envFrom: [{configMapRef: {name: store}}]
        ports: [{name: client, containerPort: 2379}]
        readinessProbe: {tcpSocket: {port: client}, periodSeconds: 1}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
