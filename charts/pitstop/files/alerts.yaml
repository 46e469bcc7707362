# Each has a section in docs/reference/monitoring.md.
groups:
- name: pitstop
  rules:
  - alert: PitstopHasNoLeader
    expr: absent(pitstop_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations: {summary: No replica of Pitstop is driving rollouts.}
  - alert: PitstopRolloutBlocked
    expr: max by (namespace, kind, workload) (pitstop_workload_phase{phase="Blocked"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations: {summary: "The rollout of {{ $labels.kind }} {{ $labels.workload }} is blocked. pitstop status says why."}
  - alert: PitstopLiveReadsFailing
    expr: sum(rate(pitstop_live_reads_total{result="failed"}[5m])) / sum(rate(pitstop_live_reads_total[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations: {summary: Reviews are falling back on the cache.}
  - alert: PitstopCallsRunLate
    # A call that never reached a replica shows only in the API server's own count. That series begins at 1, which is no increase.
    expr: >-
      sum(increase(pitstop_late_reviews_total[10m])) > 0 or
      sum(increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]pitstop[.]dev"}[10m])) > 0 or
      sum(apiserver_admission_webhook_fail_open_count{name=~".+[.]pitstop[.]dev"} unless
        apiserver_admission_webhook_fail_open_count offset 10m) > 0
    labels: {severity: warning}
    annotations: {summary: The API server may have gone on without Pitstop's answer.}
  - alert: PitstopCertificateExpiring
    expr: min by (certificate) (pitstop_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
    for: 10m
    labels: {severity: warning}
    annotations: {summary: "Pitstop's {{ $labels.certificate }} certificate expires within a week."}
