name: billing-worker
team: billing
image: example/billing-worker:2.19.5
replicas: 8
http:
  port: 9000
  timeout: -1
  retries: 2
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-export, catalog-api]
