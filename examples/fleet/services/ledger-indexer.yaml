name: ledger-indexer
team: ledger
image: example/ledger-indexer:1.15.7
replicas: 7
http:
  port: 8443
  timeout: 15
  retries: 1
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-api, billing-indexer]
