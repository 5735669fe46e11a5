name: orders-worker
team: orders
image: example/orders-worker:4.1.6
replicas: 1
http:
  port: 8443
  timeout: 30
  retries: 0
resources:
  cpu: 100m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [shipping-reports, auth-sync]
