name: ledger-events
team: ledger
image: example/ledger-events:4.14.7
replicas: 2
http:
  port: 9000
  timeout: 30
  retries: 1
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [auth-events, catalog-scheduler]
