name: billing-events
team: billing
image: example/billing-events:4.17.6
replicas: 7
http:
  port: 8443
  timeout: 5
  retries: 3
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [ledger-events, auth-scheduler]
