name: search-gateway
team: search
image: example/search-gateway:4.3.1
replicas: 5
http:
  port: 9000
  timeout: 15
  retries: 0
resources:
  cpu: 250m
  memory: 128Mi
health:
  path: /healthz
  interval: 10
depends_on: [media-export, shipping-cache]
