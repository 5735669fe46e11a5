name: catalog-reports
team: catalog
image: example/catalog-reports:1.14.0
replicas: 6
http:
  port: 9000
  timeout: 30
  retries: 3
resources:
  cpu: 500m
  memory: 256Mi
health:
  path: /healthz
  interval: 5
depends_on: [media-sync, shipping-cache]
