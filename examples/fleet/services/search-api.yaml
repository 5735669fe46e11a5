name: search-api
team: search
image: example/search-api:3.8.5
replicas: 1
http:
  port: 8443
  timeout: 60
  retries: 2
resources:
  cpu: 500m
  memory: 512Mi
health:
  path: /healthz
  interval: 5
depends_on: [shipping-export, shipping-scheduler]
