name: catalog-gateway
team: catalog
image: example/catalog-gateway:4.8.6
replicas: 3
http:
  port: 9000
  timeout: 15
  retries: 4
resources:
  cpu: 1000m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [catalog-reports, auth-scheduler]
