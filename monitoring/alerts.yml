# Discovery by /v1/targets gives each series the label tidemill_job.
groups:
  - name: tidemill
    rules:
      - alert: TidemillWorkerDown
        expr: up{tidemill_job!=""} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The worker {{ $labels.instance }} of {{ $labels.tidemill_job }} does not answer. Read its log."

      - alert: TidemillWorkerStuck
        expr: tidemill_health{state="stuck"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The worker {{ $labels.instance }} of {{ $labels.tidemill_job }} is stuck. Its /healthz says where."

      - alert: TidemillWorkerNotReady
        expr: tidemill_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The worker {{ $labels.instance }} of {{ $labels.tidemill_job }} does not serve. Its /readyz says why."

      # More than a minute's work behind, and no nearer than ten minutes ago.
      - alert: TidemillFallingBehind
        expr: |
          sum by (tidemill_job, source) (tidemill_lag_records)
            > 60 * sum by (tidemill_job, source) (rate(tidemill_records_total[5m]))
          and
          sum by (tidemill_job, source) (tidemill_lag_records)
            >= sum by (tidemill_job, source) (tidemill_lag_records offset 10m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tidemill_job }} does not keep up with {{ $labels.source }}. Add workers, or speed up its slowest step."

      - alert: TidemillRejectingRecords
        expr: |
          sum by (tidemill_job, source) (rate(tidemill_rejected_total[5m]))
            > 0.01 * sum by (tidemill_job, source) (rate(tidemill_records_total[5m]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tidemill_job }} rejects over 1% of {{ $labels.source }}. The query _rejected says why."

      - alert: TidemillRecoveringOften
        expr: increase(tidemill_recoveries_total[15m]) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The worker {{ $labels.instance }} of {{ $labels.tidemill_job }} keeps recovering. Its log says from what."

      # On Kafka, a commit is given up after 10 s.
      - alert: TidemillSlowCommits
        expr: histogram_quantile(0.99, rate(tidemill_commit_seconds_bucket[5m])) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Commits of {{ $labels.instance }} of {{ $labels.tidemill_job }} take over 5 s. Check its disk and its brokers."
