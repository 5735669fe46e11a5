name: shipping-gateway
team: shipping
image: example/shipping-gateway:2.12.6
replicas: 4
http:
  port: 8080
  timeout: 60
  retries: 3
resources:
  cpu: 250m
  memory: 1024Mi
health:
  path: /healthz
  interval: 5
depends_on: [billing-cache, ledger-cache]
