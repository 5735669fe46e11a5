name: billing-api
team: billing
image: example/billing-api:2.2.2
replicas: 3
http:
  port: 8080
  timeout: 30
  retries: 1
resources:
  cpu: 100m
  memory: 1024Mi
health:
  path: /healthz
  interval: 30
depends_on: [cart-gateway, catalog-gateway]
