name: ledger-cache
team: ledger
image: example/ledger-cache:2.0.7
replicas: 1
http:
  port: 8443
  timeout: 30
  retries: 2
resources:
  cpu: 100m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-export, catalog-scheduler]
