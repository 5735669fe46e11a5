name: cart-api
team: cart
image: example/cart-api:2.10.3
replicas: 8
http:
  port: 9000
  timeout: 0.5
  retries: 4
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [email-indexer, search-export]
