name: email-gateway
team: email
image: example/email-gateway:2.16.0
replicas: 2
http:
  port: 8443
  timeout: 30
  retries: 0
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [auth-indexer, ledger-cache]
