name: cart-worker
team: cart
image: example/cart-worker:2.14.2
replicas: 7
http:
  port: 8080
  timeout: 30
  retries: 3
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [search-reports, catalog-cache]
