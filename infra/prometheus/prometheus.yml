global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  # By DNS, so that every replica of a scaled compose service is scraped.
  - job_name: listory
    dns_sd_configs:
      - {names: [ingest, scrub, server, history], type: A, port: 8000}
