name: billing-sync
team: billing
image: example/billing-sync:2.12.3
replicas: 4
http:
  port: 9000
  timeout: 30
  retries: 3
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [catalog-reports, media-cache]
