name: shipping-sync
team: shipping
image: example/shipping-sync:2.19.6
replicas: 4
http:
  port: 8443
  timeout: 15
  retries: 1
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [media-reports, cart-api]
