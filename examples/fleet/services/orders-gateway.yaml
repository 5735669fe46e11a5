name: orders-gateway
team: orders
image: example/orders-gateway:2.12.0
replicas: 4
http:
  port: 8080
  timeout: 5
  retries: 4
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [shipping-cache, auth-scheduler]
