name: billing-gateway
team: billing
image: example/billing-gateway:3.19.0
replicas: 2
http:
  port: 8080
  timeout: 10
  retries: 4
resources:
  cpu: 1000m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [catalog-export, email-indexer]
