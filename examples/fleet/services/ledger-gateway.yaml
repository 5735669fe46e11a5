name: ledger-gateway
team: ledger
image: example/ledger-gateway:3.4.9
replicas: 5
http:
  port: 8080
  timeout: 30
  retries: 2
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 10
depends_on: [ledger-api, auth-export]
