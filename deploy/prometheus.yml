# For compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [/etc/prometheus/alerts.yml]

scrape_configs:
  # The service's name resolves to every replica.
  - job_name: fleet-worker
    dns_sd_configs:
      - {names: [worker], type: A, port: 9464, refresh_interval: 15s}

  - job_name: fleet-serve
    authorization: {credentials_file: /run/secrets/metrics_token}
    static_configs:
      - targets: ["serve:8080"]
