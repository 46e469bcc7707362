image:
  # A published chart names its own image. Otherwise build one with scripts/image and push it to your registry.
  repository: localhost/pitstop
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The webhooks fail open, so with one replica even a short restart lets Kubernetes replace a pod.
replicaCount: 2

# Kinds shaped like a StatefulSet that a policy may hold by their partition. OpenKruise's are built in.
#   - {group: example.com, version: v1, kind: Database, resource: databases}
customWorkloads: []

rights:
  # To read ConfigMaps, and to write the pods' own copies. Without it, new configuration and values replace the pods.
  podConfigMaps: true
  # Either of the next two could run any pod in an enabled namespace, so read docs/reference/security.md first.
  # To upgrade the only pod of a Recreate Deployment in place.
  createReplicaSets: false
  # For change rules with treatAs: Rerun.
  rerunInitContainers: false
  # For commands in hooks, leader and config.reload. It lets Pitstop run any command in an enabled namespace's pods.
  exec: false

analysis:
  # The only addresses that a policy's checks can have Pitstop call, by name. For example:
  #   prometheus: {type: Prometheus, url: "http://prometheus.monitoring:9090"}
  #   smoke-tests: {type: HTTP, url: "https://smoke.ci/check", secretName: smoke-tests}
  # The Secret is in Pitstop's namespace, with any of the keys ca.crt, token and header.NAME.
  # A namespaceSelector limits a provider to the policies of those namespaces.
  providers: {}

notifications:
  # The only addresses that a policy's notify can have Pitstop call, by name. For example:
  #   chat: {type: Slack, secretName: chat}
  #   audit: {type: Webhook, url: "https://events.ci/pitstop"}
  # secretName and namespaceSelector are as for a provider. With no url, the Secret has it under the key url.
  receivers: {}

certificates:
  # SelfSigned: Pitstop makes its own and keeps them in the Secret pitstop-tls.
  # CertManager: cert-manager issues them, from issuerRef or else from a self-signed Issuer.
  # Secret: you supply secretName, for the name pitstop.NAMESPACE.svc, and its CA in caBundle.
  source: SelfSigned
  issuerRef: {}
  secretName: ""
  # In PEM.
  caBundle: ""

# In PEM. With it, only callers that have a client certificate from this CA get an answer. Set the API server up first.
clientCA: ""

networkPolicy:
  enabled: false
  # NetworkPolicy peers, such as {ipBlock: {cidr: 10.0.0.0/28}}: who may send reviews, and who may read the metrics.
  apiServer: []
  monitoring: []

# For the Prometheus Operator.
monitoring:
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

log:
  # A level, or a filter such as info,pitstop=debug.
  level: info
  # text or json.
  format: text

# The memory request covers some 5,000 tracked pods, and the limit 50,000. docs/performance.md has the sum.
# The cpu request is its share on a busy node, where a slow answer fails open. For the same reason, set no cpu limit.
resources:
  requests: {cpu: 500m, memory: 64Mi}
  limits: {memory: 512Mi}

podAnnotations: {}
podLabels: {}
# By default the chart makes a class of its own, above every workload's.
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
