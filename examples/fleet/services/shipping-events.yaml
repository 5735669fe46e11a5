name: shipping-events
team: shipping
image: example/shipping-events:1.13.1
replicas: 7
http:
  port: 9000
  timeout: 0.5
  retries: 4
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 30
depends_on: [cart-api, ledger-api]
