name: media-api
team: media
image: example/media-api:2.15.6
replicas: 6
http:
  port: 8443
  timeout: 15
  retries: 2
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 10
depends_on: [search-gateway, catalog-api]
