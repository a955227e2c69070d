# Finds a job's workers by asking any of them. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tidemill
    http_sd_configs:
      - url: http://127.0.0.1:7070/v1/targets
        refresh_interval: 30s
        # For a job with --token:
        # authorization:
        #   credentials_file: /etc/prometheus/tidemill-token
