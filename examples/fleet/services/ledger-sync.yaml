name: ledger-sync
team: ledger
image: example/ledger-sync:2.7.4
replicas: 7
http:
  port: 9000
  timeout: 30
  retries: 2
resources:
  cpu: 250m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [auth-export, shipping-sync]
