name: cart-sync
team: cart
image: example/cart-sync:1.14.5
replicas: 4
http:
  port: 9000
  timeout: 5
  retries: 2
resources:
  cpu: 1000m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [catalog-events, shipping-api]
