name: cart-indexer
team: cart
image: example/cart-indexer:4.18.8
replicas: 7
http:
  port: 9000
  timeout: 60
  retries: 1
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [cart-export, orders-sync]
