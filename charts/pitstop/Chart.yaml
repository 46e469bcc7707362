apiVersion: v2
name: pitstop
description: Upgrades the containers of Deployments, StatefulSets and DaemonSets in place, in order and within a budget
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
