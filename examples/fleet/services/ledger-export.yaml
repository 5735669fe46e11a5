name: ledger-export
team: ledger
image: example/ledger-export:1.16.7
replicas: 5
http:
  port: 8443
  timeout: 0.5
  retries: 1
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [billing-cache, billing-sync]
