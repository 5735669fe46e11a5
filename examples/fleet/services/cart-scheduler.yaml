name: cart-scheduler
team: cart
image: example/cart-scheduler:1.17.0
replicas: 4
http:
  port: 8080
  timeout: 0.5
  retries: 2
resources:
  cpu: 100m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [ledger-sync, orders-events]
