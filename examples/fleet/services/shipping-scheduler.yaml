name: shipping-scheduler
team: shipping
image: example/shipping-scheduler:3.4.0
replicas: 8
http:
  port: 8443
  timeout: 30
  retries: 0
resources:
  cpu: 1000m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [orders-worker, search-sync]
