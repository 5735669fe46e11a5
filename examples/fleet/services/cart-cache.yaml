name: cart-cache
team: cart
image: example/cart-cache:1.12.3
replicas: 8
http:
  port: 8080
  timeout: 10
  retries: 3
resources:
  cpu: 500m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [ledger-cache, media-api]
