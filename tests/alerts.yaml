# For promtool test rules.
rule_files: [../charts/pitstop/files/alerts.yaml]
tests:
- name: all is well for 20 minutes, and then everything fails
  interval: 1m
  input_series:
  - {series: 'pitstop_leader{pod="a"}', values: 1x20 0x30}
  - {series: 'pitstop_leader{pod="b"}', values: 0x50}
  - {series: 'pitstop_workload_phase{pod="a",namespace="shop",workload="web",kind="Deployment",phase="Blocked"}', values: 0x20 1x30}
  - {series: 'pitstop_workload_phase{pod="a",namespace="shop",workload="logs",kind="DaemonSet",phase="Held"}', values: 1x50}
  - {series: 'pitstop_live_reads_total{result="ok"}', values: 0+10x50}
  - {series: 'pitstop_live_reads_total{result="failed"}', values: 0x20 0+10x30}
  - {series: 'pitstop_late_reviews_total{hook="validate"}', values: 0x22 1x28}
  - {series: 'apiserver_admission_webhook_fail_open_count{name="hold.pitstop.dev"}', values: 3x44 4x6}
  - {series: 'apiserver_admission_webhook_fail_open_count{name="other.example.com"}', values: 0+1x50}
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
    - exp_labels: {severity: warning, kind: Deployment, namespace: shop, workload: web}
      exp_annotations: {summary: The rollout of Deployment web is blocked. pitstop status says why.}
  - alertname: PitstopLiveReadsFailing
    eval_time: 40m
    exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: Reviews are falling back on the cache.}}]
  - alertname: PitstopCallsRunLate
    eval_time: 25m
    exp_alerts: &late
    - exp_labels: {severity: warning}
      exp_annotations: {summary: The API server may have gone on without Pitstop's answer.}
  - {alertname: PitstopCallsRunLate, eval_time: 40m, exp_alerts: []}
  - {alertname: PitstopCallsRunLate, eval_time: 48m, exp_alerts: *late}
  - alertname: PitstopCertificateExpiring
    eval_time: 40m
    exp_alerts:
    - exp_labels: {severity: warning, certificate: serving}
      exp_annotations: {summary: "Pitstop's serving certificate expires within a week."}
- name: the first call that fails open
  interval: 1m
  input_series:
  - {series: 'apiserver_admission_webhook_fail_open_count{name="hold.pitstop.dev"}', values: _x20 1x30}
  alert_rule_test:
  - {alertname: PitstopCallsRunLate, eval_time: 19m, exp_alerts: []}
  - {alertname: PitstopCallsRunLate, eval_time: 21m, exp_alerts: *late}
  - {alertname: PitstopCallsRunLate, eval_time: 35m, exp_alerts: []}
