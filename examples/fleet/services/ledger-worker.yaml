name: ledger-worker
team: ledger
image: example/ledger-worker:2.2.0
replicas: 7
http:
  port: 8443
  timeout: 120
  retries: 4
resources:
  cpu: 250m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [auth-reports, orders-cache]
