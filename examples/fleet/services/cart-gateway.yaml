name: cart-gateway
team: cart
image: example/cart-gateway:3.6.4
replicas: 4
http:
  port: 9000
  timeout: 5
  retries: 2
resources:
  cpu: 500m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [auth-scheduler, shipping-indexer]
