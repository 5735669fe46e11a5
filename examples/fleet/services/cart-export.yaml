name: cart-export
team: cart
image: example/cart-export:2.17.8
replicas: 3
http:
  port: 8080
  timeout: 60
  retries: 0
resources:
  cpu: 100m
  memory: 256Mi
health:
  path: /healthz
  interval: 10
depends_on: [cart-indexer, cart-sync]
