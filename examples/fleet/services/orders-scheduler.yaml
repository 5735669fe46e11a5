name: orders-scheduler
team: orders
image: example/orders-scheduler:3.13.1
replicas: 4
http:
  port: 8443
  timeout: 10
  retries: 2
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-reports, shipping-cache]
