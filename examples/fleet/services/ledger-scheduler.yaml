name: ledger-scheduler
team: ledger
image: example/ledger-scheduler:4.18.1
replicas: 6
http:
  port: 8443
  timeout: 120
  retries: 2
resources:
  cpu: 100m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-reports, search-indexer]
