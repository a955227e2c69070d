# promtool test rules monitoring/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - series: 'up{tidemill_job="bad", instance="w1"}'
        values: 0x9
      - series: 'up{tidemill_job="good", instance="w1"}'
        values: 1 0 1x7
      - series: 'up{tidemill_job="", instance="w1"}'
        values: 0x9
    alert_rule_test:
      - {alertname: TidemillWorkerDown, eval_time: 1m, exp_alerts: []}
      - alertname: TidemillWorkerDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, tidemill_job: bad, instance: w1}
            exp_annotations:
              summary: The worker w1 of bad does not answer. Read its log.

  - name: idle is not stuck
    interval: 1m
    input_series:
      - series: 'tidemill_health{tidemill_job="bad", instance="w1", state="stuck"}'
        values: 0 1x9
      - series: 'tidemill_health{tidemill_job="good", instance="w1", state="stuck"}'
        values: 0x9
      - series: 'tidemill_health{tidemill_job="good", instance="w1", state="idle"}'
        values: 1x9
    alert_rule_test:
      - {alertname: TidemillWorkerStuck, eval_time: 1m, exp_alerts: []}
      - alertname: TidemillWorkerStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, tidemill_job: bad, instance: w1, state: stuck}
            exp_annotations:
              summary: The worker w1 of bad is stuck. Its /healthz says where.

  - name: a restore may take minutes
    interval: 1m
    input_series:
      - series: 'tidemill_ready{tidemill_job="bad", instance="w1"}'
        values: 0x20
      - series: 'tidemill_ready{tidemill_job="good", instance="w1"}'
        values: 0x8 1x10
    alert_rule_test:
      - {alertname: TidemillWorkerNotReady, eval_time: 8m, exp_alerts: []}
      - alertname: TidemillWorkerNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, tidemill_job: bad, instance: w1}
            exp_annotations:
              summary: The worker w1 of bad does not serve. Its /readyz says why.

  - name: a backlog that shrinks, a small lag and an idle job are fine
    interval: 1m
    input_series:
      - series: 'tidemill_lag_records{tidemill_job="bad", instance="w1", source="clicks"}'
        values: 5000+500x30
      - series: 'tidemill_records_total{tidemill_job="bad", instance="w1", source="clicks"}'
        values: 0+1000x30
      - series: 'tidemill_lag_records{tidemill_job="shrinking", instance="w1", source="clicks"}'
        values: 90000-500x30
      - series: 'tidemill_records_total{tidemill_job="shrinking", instance="w1", source="clicks"}'
        values: 0+1000x30
      - series: 'tidemill_lag_records{tidemill_job="near", instance="w1", source="clicks"}'
        values: 100x30
      - series: 'tidemill_records_total{tidemill_job="near", instance="w1", source="clicks"}'
        values: 0+1000x30
      - series: 'tidemill_lag_records{tidemill_job="idle", instance="w1", source="clicks"}'
        values: 0x30
      - series: 'tidemill_records_total{tidemill_job="idle", instance="w1", source="clicks"}'
        values: 0x30
    alert_rule_test:
      - {alertname: TidemillFallingBehind, eval_time: 12m, exp_alerts: []}
      - alertname: TidemillFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, tidemill_job: bad, source: clicks}
            exp_annotations:
              summary: bad does not keep up with clicks. Add workers, or speed up its slowest step.

  - name: a few rejected records are fine
    interval: 1m
    input_series:
      - series: 'tidemill_rejected_total{tidemill_job="bad", instance="w1", source="clicks"}'
        values: 0+50x20
      - series: 'tidemill_records_total{tidemill_job="bad", instance="w1", source="clicks"}'
        values: 0+1000x20
      - series: 'tidemill_rejected_total{tidemill_job="good", instance="w1", source="clicks"}'
        values: 0+5x20
      - series: 'tidemill_records_total{tidemill_job="good", instance="w1", source="clicks"}'
        values: 0+1000x20
    alert_rule_test:
      - {alertname: TidemillRejectingRecords, eval_time: 4m, exp_alerts: []}
      - alertname: TidemillRejectingRecords
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, tidemill_job: bad, source: clicks}
            exp_annotations:
              summary: bad rejects over 1% of clicks. The query _rejected says why.

  - name: a few rebalances are fine
    interval: 1m
    input_series:
      - series: 'tidemill_recoveries_total{tidemill_job="bad", instance="w1"}'
        values: 0+2x30
      - series: 'tidemill_recoveries_total{tidemill_job="good", instance="w1"}'
        values: 0+1x4 4x25
    alert_rule_test:
      - {alertname: TidemillRecoveringOften, eval_time: 5m, exp_alerts: []}
      - alertname: TidemillRecoveringOften
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, tidemill_job: bad, instance: w1}
            exp_annotations:
              summary: The worker w1 of bad keeps recovering. Its log says from what.

  - name: commits near their deadline
    interval: 1m
    input_series:
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="bad", instance="w1", le="5.0"}'
        values: 0+5x20
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="bad", instance="w1", le="10.0"}'
        values: 0+10x20
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="bad", instance="w1", le="+Inf"}'
        values: 0+10x20
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="good", instance="w1", le="5.0"}'
        values: 0+10x20
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="good", instance="w1", le="10.0"}'
        values: 0+10x20
      - series: 'tidemill_commit_seconds_bucket{tidemill_job="good", instance="w1", le="+Inf"}'
        values: 0+10x20
    alert_rule_test:
      - {alertname: TidemillSlowCommits, eval_time: 5m, exp_alerts: []}
      - alertname: TidemillSlowCommits
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, tidemill_job: bad, instance: w1}
            exp_annotations:
              summary: Commits of w1 of bad take over 5 s. Check its disk and its brokers.
