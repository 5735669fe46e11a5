name: ledger-reports
team: ledger
image: example/ledger-reports:1.10.5
replicas: 7
http:
  port: 8080
  timeout: 60
  retries: 1
resources:
  cpu: 100m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [email-scheduler, auth-sync]
