# A Deployment whose template has just gone from v1 to v2, for `pitstop plan -f` and `pitstop serve --standalone -f`.
apiVersion: pitstop.dev/v1alpha1
kind: UpgradePolicy
metadata: {name: web}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  updateStrategy:
    maxUnavailable: 1
    priorityStrategy:
      weightPriority:
      - {weight: 100, matchSelector: {matchLabels: {role: follower}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "demo.local/app:v2"}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: web-1
  ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, controller: true}]
spec:
  replicas: 3
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: "demo.local/app:v1"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1-a
  labels: {app: web, role: leader}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, controller: true}]
spec:
  containers: [{name: app, image: "demo.local/app:v1"}]
  readinessGates: [{conditionType: pitstop.dev/ready}]
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}, {type: pitstop.dev/ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1-b
  labels: {app: web, role: follower}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, controller: true}]
spec:
  containers: [{name: app, image: "demo.local/app:v1"}]
  readinessGates: [{conditionType: pitstop.dev/ready}]
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}, {type: pitstop.dev/ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1-c
  labels: {app: web, role: follower}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, controller: true}]
spec:
  containers: [{name: app, image: "demo.local/app:v1"}]
  readinessGates: [{conditionType: pitstop.dev/ready}]
status:
  phase: Running
  conditions: [{type: Ready, status: "True"}, {type: pitstop.dev/ready, status: "True"}]
