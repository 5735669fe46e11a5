name: catalog-scheduler
team: catalog
image: example/catalog-scheduler:1.5.4
replicas: 1
http:
  port: 8080
  timeout: 30
  retries: 1
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 30
depends_on: [shipping-sync, cart-reports]
