name: ledger-api
team: ledger
image: example/ledger-api:1.19.3
replicas: 2
http:
  port: 9000
  timeout: 0
  retries: 1
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 30
depends_on: [shipping-reports, search-worker]
