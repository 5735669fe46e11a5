name: orders-api
team: orders
image: example/orders-api:4.16.3
replicas: 4
http:
  port: 8080
  timeout: 30
  retries: 3
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 5
depends_on: [cart-gateway, media-export]
