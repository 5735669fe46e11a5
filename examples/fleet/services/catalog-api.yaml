name: catalog-api
team: catalog
image: example/catalog-api:1.6.4
replicas: 2
http:
  port: 8080
  timeout: 120
  retries: 2
resources:
  cpu: 250m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [media-api, cart-sync]
