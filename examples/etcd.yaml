# Three etcd members that upgrade in place: followers first, each caught up before the next stops.
# The image needs etcd and a shell. Whatever tracks your leader labels its pod role=leader.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: store}
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: store}
  updateStrategy:
    maxUnavailable: 1
    priorityStrategy:
      weightPriority:
      - weight: 100
        matchSelector:
          matchExpressions: [{key: role, operator: NotIn, values: [leader]}]
  drain: {seconds: 2}
  hooks:
    # A member's port opens before it has caught up. This answers 200 once it can read through the quorum.
    afterReady: {httpGet: {port: client, path: /health}, timeout: 5m}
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
    metadata: {labels: {app: store}}
    spec:
      containers:
      - name: etcd
        image: demo.local/etcd:v1
        command:
        - sh
        - -ec
        - |
          eval "own=\$STORE_${HOSTNAME##*-}_SERVICE_HOST"
          exec etcd --name "$HOSTNAME" --data-dir /data/etcd --heartbeat-interval 500 --election-timeout 5000 \
            --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$STORE_SERVICE_HOST:2379" \
            --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls "http://$own:2380" \
            --initial-cluster "store-0=http://$STORE_0_SERVICE_HOST:2380,store-1=http://$STORE_1_SERVICE_HOST:2380,store-2=http://$STORE_2_SERVICE_HOST:2380"
        ports: [{name: client, containerPort: 2379}]
        readinessProbe: {tcpSocket: {port: client}, periodSeconds: 1}
        volumeMounts: [{name: data, mountPath: /data}]
      # An in-place upgrade keeps even this. Use a volumeClaimTemplate for data that must outlive the pod.
      volumes: [{name: data, emptyDir: {}}]
