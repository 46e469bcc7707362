# For promtool test rules.
rule_files: [../charts/pitstop/files/alerts.yaml]
tests:
- name: all is well for 20 minutes, and then everything fails
  interval: 1m
  input_series:
  - {series: 'pitstop_leader{pod="a"}', values: 1x20 0x30}
  - {series: 'pitstop_leader{pod="b"}', values: 0x50}
  - {series: 'pitstop_rollouts{pod="a",kind="Deployment",phase="Blocked"}', values: 0x20 1x30}
  - {series: 'pitstop_rollouts{pod="a",kind="DaemonSet",phase="Held"}', values: 1x50}
  - {series: 'pitstop_live_reads_total{result="ok"}', values: 0+10x50}
  - {series: 'pitstop_live_reads_total{result="failed"}', values: 0x20 0+10x30}
  - {series: 'pitstop_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 606100x50}
  - {series: 'pitstop_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 9000000x50}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 20m, exp_samples: []}
  alert_rule_test:
  - alertname: PitstopHasNoLeader
    eval_time: 24m
    exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: {summary: No replica of Pitstop is driving rollouts.}}]
  - {alertname: PitstopRolloutBlocked, eval_time: 30m, exp_alerts: []}
  - alertname: PitstopRolloutBlocked
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, kind: Deployment}
      exp_annotations: {summary: A rollout of a Deployment is blocked. pitstop status -A says why.}
  - alertname: PitstopLiveReadsFailing
    eval_time: 40m
    exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: Reviews are falling back on the cache.}}]
  - alertname: PitstopCertificateExpiring
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, certificate: serving}
      exp_annotations: {summary: "Pitstop's serving certificate expires within a week."}
