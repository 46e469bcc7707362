# The tests read refusals from the log, taint nodes that Pitstop must stay on, and compete with it for the CPU.
log: {level: "info,pitstop=debug"}
tolerations: [{operator: Exists}]
resources: {requests: {cpu: 600m}}
customWorkloads: [{group: example.com, version: v1, kind: Database, resource: databases}]
rights: {createReplicaSets: true, rerunInitContainers: true, exec: true}
# One test runs each, on the native cluster's own address.
analysis:
  providers:
    prometheus: {type: Prometheus, url: "http://10.96.0.1:9090"}
    smoke: {type: HTTP, url: "http://10.96.0.1:9091/check"}
notifications:
  receivers:
    chat: {type: Slack, url: "http://10.96.0.1:9092/chat"}
    events: {type: Webhook, url: "http://10.96.0.1:9092/events"}
