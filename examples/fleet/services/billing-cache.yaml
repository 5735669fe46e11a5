name: billing-cache
team: billing
image: example/billing-cache:1.4.6
replicas: 6
http:
  port: 9000
  timeout: 30
  retries: 4
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [media-reports, search-api]
