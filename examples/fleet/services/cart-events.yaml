name: cart-events
team: cart
image: example/cart-events:1.5.2
replicas: 3
http:
  port: 8080
  timeout: 120
  retries: 1
resources:
  cpu: 1000m
  memory: 256Mi
health:
  path: /healthz
  interval: 30
depends_on: [orders-scheduler, media-cache]
