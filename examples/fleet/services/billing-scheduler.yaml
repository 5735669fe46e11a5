name: billing-scheduler
team: billing
image: example/billing-scheduler:1.8.8
replicas: 6
http:
  port: 8080
  timeout: 30
  retries: 2
resources:
  cpu: 250m
  memory: 512Mi
health:
  path: /healthz
  interval: 30
depends_on: [cart-worker, orders-worker]
